find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# One implementation for the command and the suites. It is not a public interface.
add_library(weightlift_bench STATIC
  subject.cpp temporary_file.cpp
  modes/modes.cpp modes/baselines.cpp modes/limit.cpp modes/fio.cpp
  meter.cpp trial.cpp comparison.cpp chart.cpp profile_writer.cpp)
target_compile_features(weightlift_bench PUBLIC cxx_std_20)
target_include_directories(weightlift_bench PUBLIC .)
target_include_directories(weightlift_bench SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(weightlift_bench
  PUBLIC weightlift_machine PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

if(WEIGHTLIFT_BUILD_BENCH)
  find_package(benchmark REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  add_executable(weightlift-benchmarks
    suites/suite.cpp suites/batches.cpp suites/race.cpp suites/sweeps.cpp suites/local_drive.cpp suites/devices.cpp
    suites/checkpoints.cpp suites/latencies.cpp suites/mappings.cpp suites/storage.cpp)
  target_link_libraries(weightlift-benchmarks PRIVATE
    weightlift_bench weightlift::checkpoint weightlift::sha256 benchmark::benchmark OpenSSL::Crypto)

  # A process for each run, so that scripts/paging.py can put it in a memory cgroup.
  add_executable(weightlift-expert-trace paging/main.cpp paging/baselines.cpp)
  target_link_libraries(weightlift-expert-trace PRIVATE weightlift_bench weightlift::pager Threads::Threads)

  if(FUSE3_VERSION VERSION_GREATER_EQUAL 3.12)  # For its option max_threads.
    add_executable(weightlift-distant-volume distant_volume.cpp)
    target_compile_features(weightlift-distant-volume PRIVATE cxx_std_20)
    target_link_libraries(weightlift-distant-volume PRIVATE PkgConfig::FUSE3)
  endif()
endif()
