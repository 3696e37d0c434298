find_package(CLI11 2 REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(weightlift-cli
  command/main.cpp command/load.cpp command/inspect.cpp command/probe.cpp command/bench.cpp command/bench_text.cpp
  command/interrupt.cpp command/output.cpp command/progress_bar.cpp command/selection.cpp command/size.cpp
  command/source.cpp command/target.cpp command/text.cpp command/warnings.cpp)
set_target_properties(weightlift-cli PROPERTIES OUTPUT_NAME weightlift UNITY_BUILD ON)
target_compile_features(weightlift-cli PRIVATE cxx_std_20)
target_link_libraries(weightlift-cli PRIVATE
  weightlift::checkpoint weightlift::profile weightlift::sha256 weightlift_bench
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
if(WEIGHTLIFT_INSTALL)
  install(TARGETS weightlift-cli)
endif()
