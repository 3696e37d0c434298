#pragma once

// The formats that a shard can have. Each has one source file here, and one row in the table in format.cpp.

#include <optional>
#include <span>
#include <string_view>

#include "checkpoint/formats/header.h"

namespace weightlift::detail::checkpoint {

// Where a file stands among the parts of its model.
struct Split {
  uint64_t number = 0;  // From 0.
  uint64_t count = 1;
  std::optional<uint64_t> tensors{};  // In all the parts.
  // It has all of those and the model's description, as after a tool has merged the parts and kept their
  // keys.
  bool holds_whole_model = false;
};

// What can be learned of a header without taking memory for its entries.
struct Outline {
  uint64_t bytes = 0;
  uint64_t tensors = 0;
  std::optional<Split> split{};  // Set in a format whose files say which part they are.
  // Whether it only goes with a model, as an adapter or a projector does. Empty if the header doesn't tell.
  std::optional<bool> is_companion{};
};

struct Format {
  // Null for one that we don't know.
  const Dtype* find_dtype(std::string_view name) const;

  CheckpointFormat id;
  std::string_view extension;
  std::span<const Dtype> dtypes;
  // `start` is a file's first kilobyte. The other two get only files that start as the format's own do.
  bool (*starts_as)(std::string_view start);
  // Reads the whole header, and refuses one that is malformed or passes a limit.
  Outline (*scan)(Prefix& file);
  // For a file that has been scanned. It reads no more.
  Header (*parse)(Prefix& file, const Outline& outline);
};

const Format& gguf_format();
const Format& safetensors_format();
const Format& format_of(CheckpointFormat id);

enum class FileKind {
  Shard,
  Json,   // Or UTF-16 text, which only an index may be.
  Zeros,  // As far as it was read.
  Other,
};

// What a file's first bytes say that it is.
FileKind sniff(Prefix& file);

// A header that has been read and is within the limits, but not yet parsed.
struct Scanned {
  // Refuses a file that is in none of the formats.
  static Scanned from(Prefix file);

  Header parse() { return format->parse(prefix, outline); }

  Prefix prefix;
  const Format* format;
  Outline outline;
};

// A file's name up to the end of its last extension that is a format's: all of model.gguf, and most of
// model.gguf.part. Empty if it has none.
std::string_view through_shard_extension(std::string_view name);

inline bool is_shard_name(std::string_view name) {
  return !name.empty() && through_shard_extension(name) == name;
}

}  // namespace weightlift::detail::checkpoint
