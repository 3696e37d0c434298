#pragma once

#include <cstdint>
#include <memory>

#include "schedule/limits.h"
#include "schedule/platform.h"

namespace weightlift::detail {

// A device's staging memory for chunks that the engine's slots don't suit. Each pool is made when it is first
// asked for, and only the slots that are used take up memory. Whoever may need a pool's slots keeps a pointer
// to it. Null means that the caller has fixed the staging memory, or that there is no room.
class OwnStaging {
 public:
  OwnStaging(const Limits& limits, Platform& platform) : limits_(limits), platform_(platform) {}

  // As many small slots as the device's depth, where the engine has a dozen for each load.
  std::shared_ptr<StagingPool> small();
  // Slots for large requests. The pool is no larger than the engine's unless it `may_grow`, which reads the
  // free memory from /proc and /sys. `needed_bytes` is how much of that the load which asks may yet fill.
  std::shared_ptr<StagingPool> large(uint64_t needed_bytes, bool may_grow);

  // Frees a pool that hasn't been used since the last call. Returns whether any remains.
  bool release_if_idle();

 private:
  std::shared_ptr<StagingPool> make(size_t size, size_t slot_bytes);

  const Limits& limits_;
  Platform& platform_;
  std::shared_ptr<StagingPool> small_;
  std::shared_ptr<StagingPool> large_;
  bool has_asked_for_large_ = false;  // A refusal stands until the next release_if_idle().
};

}  // namespace weightlift::detail
