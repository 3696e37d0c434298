#pragma once

#include <cstddef>
#include <cstdint>

#include <weightlift/options.h>
#include <weightlift/result.h>

namespace weightlift::detail {

// An engine's options, checked and with every number filled in.
struct Settings {
  // `cores` is how many the process may use.
  static Result<Settings> from(const Options& options, uint32_t cores);

  size_t chunk_bytes = 0;
  uint32_t depth = 0;
  uint32_t threads = 0;
  size_t staging_bytes = 0;
  uint32_t cores = 1;                     // How many threads are worth giving work that never blocks.
  uint64_t bytes_in_flight = UINT64_MAX;  // No read starts while the drive has this many.
  uint64_t staged_chunk_bytes = UINT64_MAX;
  uint64_t staged_bytes_in_flight = UINT64_MAX;  // For each load.
  uint64_t joined_copy_bytes = 0;                // Cached chunks may be joined up to this size.
};

uint32_t usable_cores();

}  // namespace weightlift::detail
