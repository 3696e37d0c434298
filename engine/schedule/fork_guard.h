#pragma once

#include <cstdint>
#include <vector>

#include "memory/host_memory.h"
#include "plan/batch.h"

namespace weightlift::detail {

// Hides each of a job's buffers from forked children for as long as the job may write to it.
//
// It owns none of them. The job's status keeps a buffer alive until all its reads are published as complete,
// and by then this has let go of it.
class ForkGuard {
 public:
  // Refuses a buffer that this process doesn't have, because its parent was hiding it at the fork.
  static Result<ForkGuard> from(const std::vector<Read>& reads, const Batch& batch);

  void hide_all();
  void read_completed(size_t read);
  void show_the_rest();

 private:
  struct Allocation {
    HostMemory* memory = nullptr;
    size_t unfinished_reads = 0;
  };
  static constexpr size_t kNone = SIZE_MAX;

  std::vector<Allocation> allocations_;
  std::vector<size_t> allocation_of_read_;  // Empty if no read is into a Buffer.
  bool hiding_ = false;
};

}  // namespace weightlift::detail
