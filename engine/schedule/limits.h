#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace weightlift::detail {

// Every number that bounds the engine's work. api/settings.cpp derives them from the caller's Options, a
// device's Tuner chooses within them, and the Device applies its choices.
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
  uint32_t cores = 1;                            // How many threads are worth giving work that never blocks.
  uint64_t bytes_in_flight = UINT64_MAX;         // No read starts while its device is reading this many.
  uint64_t staged_bytes_in_flight = UINT64_MAX;  // For each load.
  uint64_t joined_copy_bytes = 0;                // Cached chunks may be joined up to this size.

  // How far a device may depart from those. Each is 0 if the caller has given the number.
  uint64_t most_bytes_in_flight = 0;
  uint64_t low_bytes_in_flight = 0;  // The fewest for loads of Priority::Low.
  uint64_t low_chunk_bytes = 0;
  size_t large_chunk_bytes = 0;
  uint64_t streamed_chunk_bytes = 0;
  uint32_t distant_threads = 0;  // In the pool of storage that is slow to answer.
  size_t small_slot_bytes = 0;
  size_t most_large_staging_bytes = 0;
};

inline constexpr size_t kMostSmallSlots = 256;  // For each device.

// Whether a load, or a device, that holds `held` staging slots may take one of the `free` ones. It stops at
// three for each that is left free: three quarters of those that the others don't hold. So a newcomer finds
// some.
constexpr bool is_within_share(size_t held, size_t free) { return held < 3 * free; }

// How many slots one load can hold of an otherwise unused pool.
constexpr size_t largest_share(size_t slots) { return slots * 3 / 4; }

}  // namespace weightlift::detail
