#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/contents.h"

namespace weightlift::detail::checkpoint {

Shard read_shard(const File& file);

// All the shards that a file stands for: those of an index or of a split GGUF, or itself. With `by_name`, any
// numbered name stands for all of its parts.
std::vector<Shard> read_shards(const std::filesystem::path& path, bool by_name);

}  // namespace weightlift::detail::checkpoint
