find_package(simdjson QUIET)
if(NOT TARGET simdjson::simdjson)
  message(STATUS "weightlift: building without checkpoints, since simdjson wasn't found")
  return()
endif()

# From a path to tensors in memory.
add_library(weightlift_checkpoint
  refusal.cpp folder.cpp shards.cpp prefix.cpp sniff.cpp
  json.cpp index.cpp safetensors.cpp gguf.cpp dtype.cpp header.cpp contents.cpp
  checkpoint.cpp part.cpp tensor_load.cpp tensor_stream.cpp)
add_library(weightlift::checkpoint ALIAS weightlift_checkpoint)
target_compile_features(weightlift_checkpoint PRIVATE cxx_std_20)
target_compile_definitions(weightlift_checkpoint PRIVATE _FILE_OFFSET_BITS=64)
target_compile_options(weightlift_checkpoint PRIVATE -fexceptions)
target_link_libraries(weightlift_checkpoint PUBLIC weightlift::core PRIVATE weightlift_fmt simdjson::simdjson)
set_target_properties(weightlift_checkpoint PROPERTIES POSITION_INDEPENDENT_CODE ON)
