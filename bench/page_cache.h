#pragma once

#include <cstdint>
#include <optional>

namespace weightlift::bench {

// The share of a file's first `size` bytes that is in the page cache. For a file that the user can only read,
// of which mincore says that all is cached, it is estimated from samples; empty if that fails too.
// It turns off readahead on `fd`.
std::optional<double> cached_share(int fd, uint64_t size);

}  // namespace weightlift::bench
