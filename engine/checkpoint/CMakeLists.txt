if(NOT TARGET simdjson::simdjson)
  find_package(simdjson QUIET)
endif()
if(NOT TARGET simdjson::simdjson)
  message(STATUS "weightlift: building without checkpoints, since simdjson wasn't found")
  return()
endif()

weightlift_add_library(checkpoint
  DESCRIPTION "Loads safetensors and GGUF models by tensor"
  SOURCES  # From a path to tensors in memory.
    refusal.cpp folder.cpp shards.cpp prefix.cpp sniff.cpp
    json.cpp index.cpp safetensors.cpp gguf.cpp dtype.cpp header.cpp contents.cpp
    checkpoint.cpp part.cpp tensor_load.cpp tensor_stream.cpp
  HEADERS checkpoint.h tensor.h tensor_load.h
  PUBLIC_USES core
  LINKS simdjson::simdjson
  PC_LIBS -lsimdjson)
# Most of the time goes to the headers that the sources share.
set_target_properties(weightlift_checkpoint PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
