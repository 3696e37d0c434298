if(WEIGHTLIFT_GTEST_SOURCE)  # For cross builds, which have no library of it.
  set(BUILD_GMOCK OFF)
  add_subdirectory(${WEIGHTLIFT_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -w)
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)

add_library(weightlift_test_support STATIC
  support/fixtures.cpp support/ioctl_hook.cpp support/random_batch.cpp support/sandbox.cpp)
target_include_directories(weightlift_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/engine)
target_compile_definitions(weightlift_test_support PUBLIC
  $<$<CXX_COMPILER_ID:Clang>:_LIBCPP_ENABLE_EXPERIMENTAL>  # For std::jthread, in libc++ before 20.
  WEIGHTLIFT_SCRATCH="${CMAKE_CURRENT_BINARY_DIR}"
  $<$<BOOL:${WEIGHTLIFT_HAS_URING}>:WEIGHTLIFT_HAS_URING>
  $<$<BOOL:${WEIGHTLIFT_ANDROID_POLICY}>:WEIGHTLIFT_ANDROID_POLICY>)
# Tests name only the fields that they care about. Optimising them costs more time than it saves.
target_compile_options(weightlift_test_support PUBLIC -Wno-missing-field-initializers $<$<CONFIG:Release>:-O1>)
target_link_libraries(weightlift_test_support PUBLIC weightlift::core weightlift::pager weightlift_fmt GTest::gtest_main)

# Its tests get the properties in `test_properties`, if that is set.
function(weightlift_add_gtest name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE weightlift_test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300 ${test_properties})
endfunction()

add_library(core_tests OBJECT
  api/callback_test.cpp api/engine_test.cpp api/load_test.cpp api/mapping_test.cpp api/report_test.cpp
  api/resources_test.cpp
  fence/fence_test.cpp fence/sync_file_test.cpp fence/waiting_test.cpp
  file/file_test.cpp file/page_cache_test.cpp file/seek_test_test.cpp file/storage_test.cpp
  memory/buffer_test.cpp memory/dma_buf_test.cpp memory/huge_pages_test.cpp memory/shared_buffer_test.cpp
  system/sandbox_test.cpp
  pager/memory_test.cpp
  plan/plan_test.cpp
  schedule/defaults_test.cpp schedule/learning_test.cpp schedule/scheduler_test.cpp
  simulation/drive_model.cpp simulation/imaginary_file.cpp simulation/simulated_storage.cpp
  simulation/simulation_test.cpp simulation/simulator.cpp simulation/world.cpp)
target_link_libraries(core_tests PUBLIC weightlift_test_support)
weightlift_add_gtest(core_test $<TARGET_OBJECTS:core_tests>)

# For system/vm/run.sh and system/cross/run.sh.
add_executable(core_test_static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:core_tests>)
target_link_libraries(core_test_static PRIVATE weightlift_test_support -static)
add_library(emulator_mends OBJECT EXCLUDE_FROM_ALL system/cross/emulator.cpp)
target_link_libraries(emulator_mends PRIVATE GTest::gtest)
if(CMAKE_CROSSCOMPILING)
  target_link_libraries(core_test_static PRIVATE emulator_mends)
endif()

if(NOT WEIGHTLIFT_ANDROID_POLICY)
  weightlift_add_gtest(reliability_test
    system/call_hooks.cpp system/contention_test.cpp system/filesystems_test.cpp system/mount.cpp
    system/parking_test.cpp system/process_test.cpp system/soak_test.cpp)
  target_link_options(reliability_test PRIVATE LINKER:--wrap=pread64,--wrap=io_uring_submit,--wrap=getpid,--wrap=poll)
  if(FUSE3_FOUND)
    target_sources(reliability_test PRIVATE system/faulty_fuse.cpp system/fuse_test.cpp system/mapped_mount_test.cpp
      system/streams_test.cpp pager/faults_test.cpp)
    target_link_libraries(reliability_test PRIVATE PkgConfig::FUSE3)
    if(TARGET weightlift::checkpoint)
      target_sources(reliability_test PRIVATE system/headers_test.cpp)
      target_link_libraries(reliability_test PRIVATE weightlift::checkpoint)
    endif()
  else()
    add_test(NAME Fuse COMMAND ${CMAKE_COMMAND} -E echo "Skipped: it needs libfuse3-dev")
    set_tests_properties(Fuse PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  endif()
endif()

weightlift_add_gtest(pager_test pager/pager_test.cpp pager/policy_test.cpp pager/slots_test.cpp)
weightlift_add_gtest(profile_test adapters/profile_test.cpp)
target_link_libraries(profile_test PRIVATE weightlift::profile)
weightlift_add_gtest(out_of_memory_test api/out_of_memory_test.cpp)

if(TARGET weightlift::checkpoint AND TARGET weightlift::sha256)
  weightlift_add_gtest(checkpoint_test
    adapters/sha256_test.cpp checkpoint/slice_test.cpp checkpoint/stream_test.cpp checkpoint/tensor_load_test.cpp
    checkpoint/writers.cpp pager/tensors_test.cpp)
  target_link_libraries(checkpoint_test PRIVATE weightlift::checkpoint weightlift::sha256)
  add_subdirectory(fuzz)
endif()

set(sinks "")
if(TARGET weightlift::opencl)
  find_package(OpenCL REQUIRED)
  weightlift_add_gtest(opencl_test adapters/opencl_test.cpp)
  target_link_libraries(opencl_test PRIVATE weightlift::opencl weightlift_opencl_calls OpenCL::OpenCL)
  string(APPEND sinks "opencl,")
endif()
if(TARGET weightlift::vulkan)
  set(vulkan_leaks "LSAN_OPTIONS=suppressions='${CMAKE_CURRENT_SOURCE_DIR}/adapters/vulkan/leaks.supp'")
  add_subdirectory(adapters/vulkan)
  string(APPEND sinks "vulkan,")
endif()
if(TARGET weightlift::cuda)
  string(APPEND sinks "cuda,")
  find_package(CUDAToolkit QUIET)
  if(NOT CUDAToolkit_FOUND)
    message(STATUS "weightlift: building without the CUDA sink's tests, since the toolkit wasn't found")
  endif()
endif()
if(CUDAToolkit_FOUND)
  weightlift_add_gtest(cuda_test adapters/cuda/gpu_test.cpp)
  target_link_libraries(cuda_test PRIVATE weightlift::cuda CUDA::cudart_static)
  add_library(cuda_stand_in SHARED adapters/cuda/stand_in.cpp)
  target_link_libraries(cuda_stand_in PUBLIC weightlift_cuda_calls CUDA::toolkit)
  # Like the real driver, it returns CUresult where we declare int, which Clang's sanitizer would refuse.
  target_compile_options(cuda_stand_in PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
  weightlift_add_gtest(cuda_stand_in_test adapters/cuda/stand_in_test.cpp)
  target_link_libraries(cuda_stand_in_test PRIVATE weightlift::cuda cuda_stand_in)
endif()

set(executorch_sources ${PROJECT_SOURCE_DIR}/engine/adapters/executorch)
weightlift_add_gtest(read_ahead_test adapters/mapped_file_test.cpp adapters/read_ahead_test.cpp
  ${executorch_sources}/mapped_file.cpp ${executorch_sources}/read_ahead.cpp)
if(TARGET weightlift::executorch)
  weightlift_add_gtest(executorch_test clients/executorch_test.cpp)
  target_link_libraries(executorch_test PRIVATE weightlift::executorch)
endif()
if(TARGET weightlift::llama_cpp AND FUSE3_FOUND)  # clients/test_llama_cpp.py runs it, with its models.
  add_executable(llama_cpp_test clients/llama_cpp_test.cpp clients/llama_cpp_pager_test.cpp
    system/faulty_fuse.cpp system/mount.cpp)
  target_link_libraries(llama_cpp_test PRIVATE weightlift_test_support weightlift::llama_cpp weightlift::checkpoint
    PkgConfig::FUSE3)
endif()

if(TARGET weightlift::c)
  add_subdirectory(bindings/c)
endif()

if(TARGET weightlift-cli)
  find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
  add_test(NAME Arrows COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_arrows.py)
  add_test(NAME Links COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_links.py)
  file(GLOB command_tests CONFIGURE_DEPENDS command/test_*.py)
  foreach(script IN LISTS command_tests)
    get_filename_component(name ${script} NAME_WE)
    add_test(NAME Command.${name} COMMAND Python3::Interpreter -B ${script} -v)
    set_tests_properties(Command.${name} PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "OK \\(skipped="
      ENVIRONMENT
      "WEIGHTLIFT=$<TARGET_FILE:weightlift-cli>;WEIGHTLIFT_VERSION=${PROJECT_VERSION};WEIGHTLIFT_SINKS=${sinks};WEIGHTLIFT_FLAGS=${CMAKE_CXX_FLAGS} $<$<CONFIG:Debug>:${CMAKE_CXX_FLAGS_DEBUG}>")
  endforeach()
endif()

add_subdirectory(compatibility)
