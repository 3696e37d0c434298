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
    locate/choice.cpp locate/config.cpp locate/downloads.cpp locate/file_names.cpp locate/folder.cpp locate/headers.cpp
    locate/index.cpp locate/model.cpp locate/shards.cpp locate/subfolders.cpp locate/survey.cpp locate/text_file.cpp
    formats/format.cpp formats/gguf.cpp formats/header.cpp formats/impostor.cpp formats/json.cpp formats/prefix.cpp
    formats/room.cpp formats/safetensors.cpp
    refusal.cpp contents.cpp checkpoint.cpp part.cpp tensor_load.cpp tensor_stream.cpp
  HEADERS checkpoint.h tensor.h tensor_load.h
  PUBLIC_USES core
  LINKS simdjson::simdjson
  PC_LIBS -lsimdjson)
