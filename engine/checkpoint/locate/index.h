#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/formats/prefix.h"

namespace weightlift::detail::checkpoint {

// The names of the tensors in each shard, by the shard's path, which stays within the index's folder.
using Index = std::map<std::string, std::vector<std::string>>;

// Refuses a name that leaves the folder of `index`, the file that gives it. A symbolic link may still lead
// out, since a hub's cache is made of them.
std::string path_within_folder(std::string_view name, std::string_view index);

// For a file that looks like JSON. Empty if it has no weight_map.
std::optional<Index> parse_index(Prefix& file);

}  // namespace weightlift::detail::checkpoint
