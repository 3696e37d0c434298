#include "memory/slots.h"

#include "base/alignment.h"

namespace weightlift::detail {

bool Slots::borrow(Sink::Staging memory, size_t chunk_bytes) {
  const auto lead = static_cast<size_t>(padding(address_of(memory.data), kBlockBytes));
  if (!fits(lead, chunk_bytes, memory.size)) return false;
  loan_.emplace(static_cast<std::byte*>(memory.data) + lead, memory.size - lead, chunk_bytes);
  lent_ = memory;
  return true;
}

bool Slots::borrows_any_of(Sink::Staging memory) const {
  return borrowing() && address_of(memory.data) < address_of(lent_.data) + lent_.size &&
         address_of(lent_.data) < address_of(memory.data) + memory.size;
}

std::byte* Slots::take(bool for_direct_read) {
  std::byte* slot = nullptr;
  if (loan_) {
    const bool starts_trial = for_direct_read && trial_ == Trial::Due;
    if (on_trial() || (starts_trial && held_ > 0)) return nullptr;
    if (starts_trial) trial_ = Trial::Running;
    slot = loan_->take();
  } else {
    // A load gets three quarters of what others have left. The last slot is kept for when all the rest may be
    // stalled, and only for a load that can't stall, so that sinks never stop loads into memory.
    const size_t free = engine_ring_.free_slots();
    if (free > 1 ? held_ < 3 * free : !may_stall_ && engine_ring_.out_briefly == 0)
      slot = engine_ring_.take();
    if (slot != nullptr && !may_stall_) ++engine_ring_.out_briefly;
  }
  if (slot != nullptr) ++held_;
  return slot;
}

void Slots::give_back(std::byte* slot) {
  --held_;
  if (!may_stall_) --engine_ring_.out_briefly;
  if (on_trial()) trial_ = Trial::Due;  // It ended with no verdict.
  (loan_ ? *loan_ : engine_ring_).give_back(slot);
}

void Slots::fail_trial() {
  held_ = 0;
  trial_ = Trial::Due;
  loan_.reset();
}

}  // namespace weightlift::detail
