# Built as a backend is.
function(weightlift_add_example name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17)
  target_compile_options(${name} PRIVATE -fno-exceptions -fno-rtti)
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE ${arg_LINKS})
endfunction()

weightlift_add_example(pack_operands SOURCES pack_operands.cpp LINKS weightlift::core)
weightlift_add_example(stream_layers SOURCES stream_layers.cpp LINKS weightlift::core)

if(TARGET weightlift::executorch)
  find_package(executorch CONFIG REQUIRED QUIET)  # For its kernels and delegates.
  weightlift_add_example(executorch_runner
    SOURCES executorch/runner.cpp LINKS weightlift::executorch ${EXECUTORCH_LIBRARIES})
endif()

set(WEIGHTLIFT_LLAMA_CPP_PREFIX "" CACHE PATH "Where llama.cpp is installed, to build its example")
if(WEIGHTLIFT_LLAMA_CPP_PREFIX AND TARGET weightlift::checkpoint)
  weightlift_add_example(llama_cpp_runner
    SOURCES llama_cpp/runner.cpp llama_cpp/load_model.cpp llama_cpp/metadata.cpp LINKS weightlift::checkpoint)
  target_include_directories(llama_cpp_runner SYSTEM PRIVATE ${WEIGHTLIFT_LLAMA_CPP_PREFIX}/include)
  foreach(library IN ITEMS llama ggml ggml-base)
    target_link_libraries(llama_cpp_runner PRIVATE ${WEIGHTLIFT_LLAMA_CPP_PREFIX}/lib/lib${library}.so)
  endforeach()
  # Its own dependencies may have been built for a newer C++ runtime, which then lies beside them.
  target_link_options(llama_cpp_runner PRIVATE LINKER:--allow-shlib-undefined)
endif()
