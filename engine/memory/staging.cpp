#include "memory/staging.h"

#include <bit>
#include <cassert>
#include <utility>

namespace weightlift::detail {

Result<std::shared_ptr<StagingPool>> StagingPool::allocate(size_t size, size_t slot_bytes) {
  // Aligned for every block size that divides a slot.
  auto memory = HostMemory::allocate(size, uint64_t{1} << std::countr_zero(slot_bytes));
  if (!memory) return memory.error();
  (*memory)->hide_from_children();
  auto pool = std::make_shared<StagingPool>((*memory)->data(), size, slot_bytes);
  pool->own_memory_ = std::move(*memory);
  return pool;
}

StagingPool::StagingPool(std::byte* memory, size_t size, size_t slot_bytes)
    : slot_bytes_(slot_bytes), slots_(size / slot_bytes) {
  free_.reserve(slots_);
  for (size_t slot = slots_; slot-- > 0;) free_.push_back(memory + slot * slot_bytes);
}

Slot StagingPool::take(bool for_callbacks) {
  assert(!free_.empty());
  const Slot slot{free_.back(), this, for_callbacks};
  free_.pop_back();
  if (!for_callbacks) ++held_by_memory_loads_;
  has_pages_ = true;
  return slot;
}

void StagingPool::give_back(const Slot& slot) {
  assert(slot.pool == this && !all_free());
  free_.push_back(slot.data);
  if (!slot.for_callbacks) --held_by_memory_loads_;
  used_lately_ = true;
}

bool StagingPool::release_if_idle() {
  if (std::exchange(used_lately_, false) || !all_free()) return true;
  if (std::exchange(has_pages_, false) && own_memory_) own_memory_->discard();
  return false;
}

}  // namespace weightlift::detail
