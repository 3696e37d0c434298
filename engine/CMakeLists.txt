find_package(Threads REQUIRED)

# Only fmt's headers are needed, so a cross build can use the host's.
add_library(weightlift_fmt INTERFACE)
find_package(fmt 8 QUIET)
if(TARGET fmt::fmt-header-only)
  target_link_libraries(weightlift_fmt INTERFACE fmt::fmt-header-only)
else()
  find_path(WEIGHTLIFT_FMT_INCLUDE_DIR fmt/compile.h REQUIRED)
  target_include_directories(weightlift_fmt SYSTEM INTERFACE ${WEIGHTLIFT_FMT_INCLUDE_DIR})
  target_compile_definitions(weightlift_fmt INTERFACE FMT_HEADER_ONLY)
endif()

# In the order that a byte travels.
add_library(weightlift_core
  errors.cpp unique_fd.cpp version.cpp
  file.cpp open_file.cpp
  layout.cpp buffer.cpp shared_buffer.cpp host_memory.cpp read.cpp
  engine.cpp settings.cpp runtime.cpp small_load.cpp
  job.cpp batch.cpp gate.cpp dma_buf.cpp
  plan.cpp lookahead.cpp cache_probe.cpp scheduler.cpp lifecycle.cpp slots.cpp
  queue/doorbell.cpp queue/pool_queue.cpp
  fallback.cpp delivery.cpp
  load_status.cpp load.cpp fence.cpp)
add_library(weightlift::core ALIAS weightlift_core)

target_include_directories(weightlift_core PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_compile_features(weightlift_core PUBLIC cxx_std_17 PRIVATE cxx_std_20)
target_compile_definitions(weightlift_core PRIVATE _FILE_OFFSET_BITS=64 WEIGHTLIFT_VERSION="${PROJECT_VERSION}")
# The core catches bad_alloc so as never to throw, whatever flags a parent project sets.
target_compile_options(weightlift_core PRIVATE -fexceptions)
target_link_libraries(weightlift_core PRIVATE weightlift_fmt Threads::Threads)
set_target_properties(weightlift_core PROPERTIES POSITION_INDEPENDENT_CODE ON)

set(LIBURING_FOUND FALSE)
if(ANDROID OR WEIGHTLIFT_ANDROID_POLICY)
  target_compile_definitions(weightlift_core PRIVATE WEIGHTLIFT_ANDROID_POLICY)
elseif(WEIGHTLIFT_URING)
  find_package(PkgConfig)
  if(PkgConfig_FOUND)
    unset(LIBURING_FOUND)
    pkg_check_modules(LIBURING liburing>=2.0)
  endif()
endif()

if(LIBURING_FOUND)
  set(WEIGHTLIFT_HAS_URING ON PARENT_SCOPE)
  target_sources(weightlift_core PRIVATE queue/uring_queue.cpp)
  target_include_directories(weightlift_core SYSTEM PRIVATE ${LIBURING_INCLUDE_DIRS})
  target_link_libraries(weightlift_core PRIVATE ${LIBURING_LDFLAGS})  # By name, so that -static finds the archive.
else()
  message(STATUS "weightlift: building without io_uring; loads will use the pread pool")
  target_sources(weightlift_core PRIVATE queue/no_uring_queue.cpp)
endif()

add_subdirectory(adapters)
if(WEIGHTLIFT_CHECKPOINT)
  add_subdirectory(checkpoint)
endif()
