#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace weightlift::detail {

// Every number that bounds the engine's work. api/settings.cpp derives them from the caller's Options, and a
// Device applies them.
struct Limits {
  // How many chunks are cut and faulted in ahead of their reads. Several for each core, so that a thread
  // finds its next chunk waiting.
  size_t lookahead() const { return size_t{4} * cores; }
  // Cached chunks never take more than half of the depth, so that the drive has work meanwhile.
  size_t copies_in_flight() const { return std::min<size_t>(lookahead(), (depth + 1) / 2); }

  size_t chunk_bytes = 0;
  uint32_t depth = 0;    // Reads in flight on one device, with its copies from the page cache.
  uint32_t threads = 0;  // In any one pool.
  size_t staging_bytes = 0;
  uint32_t cores = 1;                     // How many threads are worth giving work that never blocks.
  uint64_t bytes_in_flight = UINT64_MAX;  // No read starts while its device is reading this many.
  uint64_t staged_chunk_bytes = UINT64_MAX;
  uint64_t staged_bytes_in_flight = UINT64_MAX;  // For each load.
  uint64_t joined_copy_bytes = 0;                // Cached chunks may be joined up to this size.
};

// Whether a load, or a device, that holds `held` staging slots may take one of the `free` ones. It stops at
// three for each that is left free: three quarters of those that the others don't hold. So a newcomer finds
// some.
constexpr bool is_within_share(size_t held, size_t free) { return held < 3 * free; }

// How many slots one load can hold of an otherwise unused pool.
constexpr size_t largest_share(size_t slots) { return slots * 3 / 4; }

}  // namespace weightlift::detail
