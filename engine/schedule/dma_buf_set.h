#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "memory/dma_buf.h"
#include "plan/batch.h"
#include "schedule/gate.h"
#include "schedule/task.h"

namespace weightlift::detail {

// A job's CPU access to its dma-bufs. Access to all of them starts before the first write, and each one's
// ends when its last byte has arrived. A sync covers a whole buffer, so only then are its reads complete.
//
// One sync is out at a time: after each task, call sync_done() before asking for another.
class DmaBufSet {
 public:
  explicit DmaBufSet(const Batch& batch);

  // Fails if a descriptor is no dma-buf.
  Result<std::vector<DmaBufName>> identify() const;

  void add_bytes(size_t dma_buf, uint64_t bytes);

  // The next sync of each kind, or null if there is none.
  Task* start_next();
  Task* end_next_filled();
  Task* end_next_unfilled();

  // The reads that the sync has completed.
  std::span<const size_t> sync_done();

 private:
  struct DmaBufAccess {
    uint64_t missing = 0;  // How many bytes have yet to arrive.
    bool started = false;
  };
  struct SyncTask final : Task {
    Result<void> work() override { return sync_dma_buf(fd, sync); }

    int fd = -1;
    DmaBufSync sync = DmaBufSync::Start;
  };

  Task* sync(size_t dma_buf, DmaBufSync sync);

  std::span<const BatchDmaBuf> dma_bufs_;
  std::vector<DmaBufAccess> accesses_;
  std::vector<size_t> filled_;  // In the order that they were filled.
  size_t next_to_start_ = 0;
  size_t next_filled_ = 0;
  size_t next_unfilled_ = 0;
  SyncTask task_;
  size_t syncing_ = 0;
};

}  // namespace weightlift::detail
