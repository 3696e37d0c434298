#pragma once

// The formats that a shard can have. Each has one source file here, and one row in the table in format.cpp.

#include <string_view>

#include "checkpoint/formats/header.h"

namespace weightlift::detail::checkpoint {

enum class FileKind {
  Shard,
  Json,  // Or UTF-16 text, which only an index may be.
  Other,
};

// What a file's first bytes say that it is.
FileKind sniff(Prefix& file);

// Refuses a file that is in none of the formats.
Header parse_header(Prefix& file);

// Whether a name ends as those of one format's files do.
bool is_shard_name(std::string_view name);

// For the table. `start` is a file's first kilobyte, and a parser gets only files that start as its own do.
bool starts_as_gguf(std::string_view start);
Header parse_gguf(Prefix& file);
bool starts_as_safetensors(std::string_view start);
Header parse_safetensors(Prefix& file);

}  // namespace weightlift::detail::checkpoint
