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
  // Slots for large requests. `needed_bytes` is how much memory the load that asks may yet fill. Unless it
  // `may_open` files, the free memory is unknown, and the pool is no larger than the engine's.
  std::shared_ptr<StagingPool> large(uint64_t needed_bytes, bool may_open);

  // Frees a pool that hasn't been used since the last call. Returns whether any remains.
  bool release_if_idle();

 private:
  std::shared_ptr<StagingPool> make(size_t size, size_t slot_bytes);

  const Limits& limits_;
  Platform& platform_;
  std::shared_ptr<StagingPool> small_;
  std::shared_ptr<StagingPool> large_;
};

}  // namespace weightlift::detail
