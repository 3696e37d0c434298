#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <vector>

#include "memory/host_memory.h"

namespace weightlift::detail {

class StagingPool;

// Room for one chunk, on its way from a file to a destination.
struct Slot {
  std::byte* data = nullptr;
  StagingPool* pool = nullptr;
  bool for_callbacks = false;  // Its load has a sink or an observer, which may keep it for any time.
};

// Divides memory into slots, and hands them out. Who may have one is for its users to decide.
class StagingPool {
 public:
  // With memory of its own, which forked children don't inherit.
  static Result<std::shared_ptr<StagingPool>> allocate(size_t size, size_t slot_bytes);

  // With memory that outlives it.
  StagingPool(std::byte* memory, size_t size, size_t slot_bytes);
  StagingPool(const StagingPool&) = delete;
  StagingPool& operator=(const StagingPool&) = delete;
  ~StagingPool() { assert(all_free()); }

  size_t slot_bytes() const { return slot_bytes_; }
  size_t free_slots() const { return free_.size(); }
  bool all_free() const { return free_.size() == slots_; }
  // How many slots are with loads that have neither a sink nor an observer.
  size_t held_by_memory_loads() const { return held_by_memory_loads_; }

  // There must be a free slot. The one used last comes first: the others may never need to be faulted in.
  Slot take(bool for_callbacks);
  void give_back(const Slot& slot);

  // Gives its own pages back to the system if no slot has been out since the last call. Returns whether it
  // may still have any.
  bool release_if_idle();

 private:
  std::shared_ptr<HostMemory> own_memory_;
  size_t slot_bytes_;
  size_t slots_;
  std::vector<std::byte*> free_;
  size_t held_by_memory_loads_ = 0;
  bool used_lately_ = false;
  bool has_pages_ = false;
};

}  // namespace weightlift::detail
