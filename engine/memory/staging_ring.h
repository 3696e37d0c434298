#pragma once

#include <cstddef>
#include <vector>

namespace weightlift::detail {

// Hands out chunk-sized slots of memory that it doesn't own.
class StagingRing {
 public:
  StagingRing(std::byte* memory, size_t size, size_t slot_bytes) {
    free_.reserve(size / slot_bytes);
    for (size_t slot = size / slot_bytes; slot-- > 0;) free_.push_back(memory + slot * slot_bytes);
  }

  size_t free_slots() const { return free_.size(); }

  // Null if none is free. The slot used last comes first: the others may never need to be faulted in.
  std::byte* take() {
    if (free_.empty()) return nullptr;
    std::byte* slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void give_back(std::byte* slot) { free_.push_back(slot); }

  size_t out_briefly = 0;  // How many slots are with loads that can't stall. Kept by Slots.

 private:
  std::vector<std::byte*> free_;
};

}  // namespace weightlift::detail
