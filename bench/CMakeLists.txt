find_package(benchmark REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_executable(weightlift-benchmarks cold_load_benchmark.cpp fio.cpp meter.cpp subject.cpp)
target_include_directories(weightlift-benchmarks SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(weightlift-benchmarks PRIVATE
  weightlift::core benchmark::benchmark_main fmt::fmt nlohmann_json::nlohmann_json)
