#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <weightlift/options.h>

namespace weightlift {

/// How a load got its bytes. Later releases may add fields at the end.
struct Report {
  /// Bytes delivered: the sum of the next three.
  uint64_t bytes = 0;
  /// Read with O_DIRECT straight into the destination.
  uint64_t bytes_in_place = 0;
  /// Read with O_DIRECT into staging memory, then copied or handed to a sink.
  uint64_t bytes_staged = 0;
  /// Read through the page cache.
  uint64_t bytes_buffered = 0;
  /// Bytes read from the files, with gaps, padding and repeats.
  uint64_t bytes_read = 0;

  /// Uring, or Pool if any of the load's reads were preads. A small cached load may be one, on the caller's
  /// thread.
  Queue queue = Queue::Pool;

  /// From submission to the end, with any wait for fences.
  double seconds = 0;
  /// How much of that time had a buffered head or tail under way, and how much any other read. They overlap.
  double tail_seconds = 0;
  double block_seconds = 0;

  /// One sentence for each slower way that was taken, with the reason. For people, like Error::message().
  std::vector<std::string> fallbacks;
};

}  // namespace weightlift
