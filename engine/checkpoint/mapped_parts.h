#pragma once

#include <vector>

#include "checkpoint/part.h"

namespace weightlift::detail::checkpoint {

// Maps the parts that need memory and can do without a copy, with one mapping for each shard, and clears
// their `needs_memory`. Returns a buffer for each part, which is empty unless the part is mapped.
std::vector<Buffer> map_parts(std::vector<Part>& parts);

}  // namespace weightlift::detail::checkpoint
