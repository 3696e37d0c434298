#include "schedule/dma_buf_set.h"

#include <cassert>

namespace weightlift::detail {

DmaBufSet::DmaBufSet(const Batch& batch) : dma_bufs_(batch.dma_bufs) {
  filled_.reserve(dma_bufs_.size());
  for (const BatchDmaBuf& dma_buf : dma_bufs_) accesses_.push_back({.missing = dma_buf.bytes});
}

Result<std::vector<DmaBufName>> DmaBufSet::identify() const {
  std::vector<DmaBufName> names;
  for (const BatchDmaBuf& dma_buf : dma_bufs_) {
    const Result<uint64_t> identity = identify_dma_buf(dma_buf.fd);
    if (!identity) return identity.error();
    names.push_back({dma_buf.fd, *identity});
  }
  return names;
}

void DmaBufSet::add_bytes(size_t dma_buf, uint64_t bytes) {
  DmaBufAccess& access = accesses_[dma_buf];
  assert(access.started && access.missing >= bytes);
  access.missing -= bytes;
  if (access.missing == 0) filled_.push_back(dma_buf);
}

Task* DmaBufSet::start_next() {
  return next_to_start_ < accesses_.size() ? sync(next_to_start_++, DmaBufSync::Start) : nullptr;
}

Task* DmaBufSet::end_next_filled() {
  return next_filled_ < filled_.size() ? sync(filled_[next_filled_++], DmaBufSync::End) : nullptr;
}

Task* DmaBufSet::end_next_unfilled() {
  for (; next_unfilled_ < accesses_.size(); ++next_unfilled_) {
    if (accesses_[next_unfilled_].started) return sync(next_unfilled_, DmaBufSync::End);
  }
  return nullptr;
}

Task* DmaBufSet::sync(size_t dma_buf, DmaBufSync sync) {
  assert(accesses_[dma_buf].started == (sync == DmaBufSync::End));
  syncing_ = dma_buf;
  task_.fd = dma_bufs_[dma_buf].fd;
  task_.sync = sync;
  return &task_;
}

std::span<const size_t> DmaBufSet::sync_done() {
  DmaBufAccess& access = accesses_[syncing_];
  access.started = task_.outcome && task_.sync == DmaBufSync::Start;
  if (!task_.outcome || access.missing > 0) return {};
  return dma_bufs_[syncing_].reads;
}

}  // namespace weightlift::detail
