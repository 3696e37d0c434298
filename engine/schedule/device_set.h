#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "schedule/device.h"
#include "schedule/platform.h"

namespace weightlift::detail {

// An engine's devices, and the staging memory that they share.
//
// A slot can't be taken back from a read, so a device that stalls keeps its slots. If another device then
// needs some, the stalled one is left with the pool, and the rest move to a new one. A device may also
// have staging memory of its own: see OwnStaging.
class DeviceSet {
 public:
  // `ring` may be null.
  DeviceSet(const Limits& limits, Platform& platform, Mailbox<Event>& events, SharedRing* ring,
            std::shared_ptr<StagingPool> staging);

  // Makes the device on first use. It lasts as long as the set.
  Device& find(uint64_t id);

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (const Entry& entry : devices_) visit(*entry.device);
  }

  // As Device::next_turn, by priority and then from each device in rotation, since they compete for the
  // slots.
  Turn* next_turn();

  // When a pause ends, or a device that has slots which others want would count as stalled.
  Time deadline() const;

  // Gives back the threads and the memory that haven't been used since the last call. Returns whether any
  // remain.
  bool release_if_idle();

 private:
  struct Entry {
    uint64_t id;
    std::unique_ptr<Device> device;
  };

  // When a stall makes a new pool worth having, unless something changes before.
  Time new_pool_time() const;
  void share_staging();

  Limits limits_;
  Platform& platform_;
  Mailbox<Event>& events_;
  SharedRing* ring_;
  std::shared_ptr<StagingPool> shared_pool_;
  std::vector<std::shared_ptr<StagingPool>>
      stalled_pools_;  // Kept until no slot is out, and no device uses them.
  Time next_try_for_pool_;
  std::vector<Entry> devices_;
  size_t next_to_ask_ = 0;
};

}  // namespace weightlift::detail
