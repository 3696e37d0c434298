#pragma once

#include <functional>
#include <vector>

#include "checkpoint/contents.h"

namespace weightlift::detail::checkpoint {

// Calls `scan` for each number below `count`, on several threads at once, since on a mount each call is a few
// round trips. Then it parses the headers, if together they are within the limit on tensors. Of several
// refusals, the first shard's is thrown.
std::vector<Shard> read_headers(size_t count, const std::function<Scanned(size_t)>& scan);

}  // namespace weightlift::detail::checkpoint
