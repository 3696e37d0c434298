#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "file/open_file.h"

namespace weightlift::detail {

// Up to this size, a read is over sooner than its work could be shared.
inline constexpr uint64_t kLargestSmallRead = 1 << 20;

// Tries one direct read straight into `into`, which isn't empty. False unless it is small, is whole blocks,
// lines up, and all of it came.
bool read_in_place(int direct_fd, uint64_t block, uint64_t offset, std::span<std::byte> into);

// File::read: fills `into` from `offset` in the whole file, on the calling thread. What isn't cached is read
// directly where that is known to work, so that reading a header doesn't read ahead into the page cache.
Result<void> read_now(OpenFile& file, uint64_t offset, std::span<std::byte> into);

}  // namespace weightlift::detail
