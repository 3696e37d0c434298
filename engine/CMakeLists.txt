include(packaging/library.cmake)
if(WEIGHTLIFT_INSTALL)
  include(packaging/install.cmake)
endif()

# Only fmt's headers are needed, so a cross build can use the host's.
add_library(weightlift_fmt INTERFACE)
if(NOT TARGET fmt::fmt-header-only)
  find_package(fmt 8 QUIET)
endif()
if(TARGET fmt::fmt-header-only)
  target_link_libraries(weightlift_fmt INTERFACE fmt::fmt-header-only)
else()
  find_path(WEIGHTLIFT_FMT_INCLUDE_DIR fmt/compile.h)
  if(NOT WEIGHTLIFT_FMT_INCLUDE_DIR)
    message(FATAL_ERROR "weightlift needs fmt's headers: install them (libfmt-dev), or set WEIGHTLIFT_FMT_INCLUDE_DIR")
  endif()
  target_include_directories(weightlift_fmt SYSTEM INTERFACE ${WEIGHTLIFT_FMT_INCLUDE_DIR})
  target_compile_definitions(weightlift_fmt INTERFACE FMT_HEADER_ONLY)
endif()

set(WEIGHTLIFT_HAS_URING OFF)
if(WEIGHTLIFT_URING AND NOT ANDROID AND NOT WEIGHTLIFT_ANDROID_POLICY)
  find_package(PkgConfig QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(WEIGHTLIFT_LIBURING QUIET liburing>=2.0)
    set(WEIGHTLIFT_HAS_URING ${WEIGHTLIFT_LIBURING_FOUND})
  endif()
endif()
set(WEIGHTLIFT_HAS_URING ${WEIGHTLIFT_HAS_URING} PARENT_SCOPE)
set(system_libraries -pthread)
if(WEIGHTLIFT_HAS_URING)
  set(uring_queue queue/uring_queue.cpp)
  list(APPEND system_libraries ${WEIGHTLIFT_LIBURING_LDFLAGS})  # By name, so that -static finds the archive.
  foreach(folder IN LISTS CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    list(REMOVE_ITEM system_libraries -L${folder})
  endforeach()
else()
  set(uring_queue queue/no_uring_queue.cpp)
  message(STATUS "weightlift: building without io_uring; loads will use the pread pool")
endif()

# A C compiler doesn't link the C++ runtime by itself.
set(cpp_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cpp_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(TRANSFORM cpp_runtime PREPEND -l)

weightlift_add_library(core
  DESCRIPTION "${PROJECT_DESCRIPTION}"
  SOURCES  # In the order that a byte travels.
    errors.cpp unique_fd.cpp version.cpp
    file.cpp open_file.cpp storage.cpp
    layout.cpp buffer.cpp shared_buffer.cpp host_memory.cpp read.cpp
    engine.cpp settings.cpp runtime.cpp small_load.cpp
    job.cpp batch.cpp gate.cpp direct_check.cpp dma_buf.cpp
    plan.cpp lookahead.cpp cache_probe.cpp scheduler.cpp lifecycle.cpp slots.cpp
    queue/doorbell.cpp queue/pool_queue.cpp ${uring_queue}
    fallback.cpp delivery.cpp
    load_status.cpp load.cpp fence.cpp
  HEADERS
    buffer.h engine.h export.h fence.h file.h layout.h load.h observer.h options.h read.h report.h result.h sink.h
    unique_fd.h version.h weightlift.h
  LINKS ${system_libraries}
  PC_LIBS ${system_libraries} ${cpp_runtime})
weightlift_require(core target_compile_features cxx_std_17)
# What doesn't work on each read of a batch, or on bytes, is compiled for size: that keeps the core under 150 KB in a
# backend. An option for single files would take them out of a unity build.
if(NOT CMAKE_UNITY_BUILD)
  get_target_property(small_sources weightlift_core SOURCES)
  list(REMOVE_ITEM small_sources read.cpp layout.cpp buffer.cpp batch.cpp plan.cpp delivery.cpp load_status.cpp)
  set_source_files_properties(${small_sources} PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Os>)
endif()
target_include_directories(weightlift_core PRIVATE .)
target_compile_definitions(weightlift_core PRIVATE WEIGHTLIFT_VERSION="${PROJECT_VERSION}")
if(WEIGHTLIFT_HAS_URING)
  target_include_directories(weightlift_core SYSTEM PRIVATE ${WEIGHTLIFT_LIBURING_INCLUDE_DIRS})
endif()
if(ANDROID OR WEIGHTLIFT_ANDROID_POLICY)
  target_compile_definitions(weightlift_core PRIVATE WEIGHTLIFT_ANDROID_POLICY)
endif()

if(WEIGHTLIFT_CHECKPOINT)
  add_subdirectory(checkpoint)
endif()
add_subdirectory(adapters)
if(WEIGHTLIFT_INSTALL)
  weightlift_install_package()
endif()
