find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

add_executable(weightlift-cli
  command/main.cpp command/size.cpp command/load.cpp command/inspect.cpp command/probe.cpp command/bench.cpp
  command/bench_text.cpp command/interrupt.cpp command/output.cpp command/progress_bar.cpp command/report_text.cpp
  command/selection.cpp command/source.cpp command/target.cpp command/text.cpp command/timeline.cpp command/warm.cpp
  command/warnings.cpp)
set_target_properties(weightlift-cli PROPERTIES OUTPUT_NAME weightlift)
target_compile_features(weightlift-cli PRIVATE cxx_std_20)
target_include_directories(weightlift-cli SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_link_libraries(weightlift-cli PRIVATE
  weightlift::checkpoint weightlift::profile weightlift::sha256 weightlift_machine weightlift_bench
  CLI11::CLI11 nlohmann_json::nlohmann_json)
if(WEIGHTLIFT_INSTALL)
  install(TARGETS weightlift-cli)
elseif(WEIGHTLIFT_PYTHON)  # Inside the package, beside the simdjson that it may carry.
  set_target_properties(weightlift-cli PROPERTIES INSTALL_RPATH $ORIGIN)
  target_link_options(weightlift-cli PRIVATE LINKER:--gc-sections)
  install(TARGETS weightlift-cli RUNTIME DESTINATION weightlift)
endif()
