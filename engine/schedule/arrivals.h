#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "schedule/fork_guard.h"
#include "schedule/load_status.h"

namespace weightlift::detail {

// Counts the bytes that have reached their destinations, and finds the caller's reads that they complete. It
// never allocates once it is made.
class Arrivals {
 public:
  explicit Arrivals(const Batch& batch);

  // Reads into a dma-buf aren't completed by their bytes, but by complete(), after the dma-buf's sync.
  void add(const Piece& piece);
  void complete(std::span<const size_t> reads);

  // Tells the handle what has arrived since the last call.
  void publish(ForkGuard& fork_guard, LoadStatus& status);

 private:
  const Batch& batch_;
  std::vector<uint64_t> missing_;  // By member: how many of its bytes have yet to arrive.
  uint64_t new_bytes_ = 0;
  std::vector<size_t> new_reads_;
};

}  // namespace weightlift::detail
