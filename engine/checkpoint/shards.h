#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contents.h"

namespace weightlift::detail::checkpoint {

// A name such as model-00002-of-00005.gguf, with any number of digits.
struct NumberedName {
  static std::optional<NumberedName> from(const std::string& path);
  std::string part(uint64_t number) const;

  std::string before;  // The first number.
  size_t digits;
  uint64_t count;
  std::string after;
};

// Whether a name is that of weights in a format that we don't read.
bool is_pickle_name(std::string_view name);
bool is_foreign_name(std::string_view name);

Shard read_shard(Engine& engine, const File& file);

// All the shards that a file stands for: those of an index or of a split GGUF, or itself. With `by_name`, any
// numbered name stands for all of its parts.
std::vector<Shard> read_shards(Engine& engine, const std::filesystem::path& path, bool by_name);

}  // namespace weightlift::detail::checkpoint
