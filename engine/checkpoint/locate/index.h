#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/formats/prefix.h"

namespace weightlift::detail::checkpoint {

// The names of the tensors in each shard, by the shard's path, which stays within the index's folder.
using Index = std::map<std::string, std::vector<std::string>>;

// For a file that looks like JSON. Empty if it has no weight_map.
std::optional<Index> parse_index(Prefix& file);

}  // namespace weightlift::detail::checkpoint
