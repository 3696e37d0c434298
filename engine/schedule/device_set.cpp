#include "schedule/device_set.h"

#include <algorithm>
#include <utility>

namespace weightlift::detail {

DeviceSet::DeviceSet(const Limits& limits, Platform& platform, Mailbox<Event>& events, SharedRing* ring,
                     std::shared_ptr<StagingPool> staging)
    : limits_(limits), platform_(platform), events_(events), ring_(ring), shared_pool_(std::move(staging)) {}

Device& DeviceSet::find(uint64_t id) {
  for (const Entry& entry : devices_) {
    if (entry.id == id) return *entry.device;
  }
  Device::Parts parts{.ring = ring_,
                      .pool = platform_.has_pools()
                                  ? platform_.make_pool(std::max(limits_.threads, limits_.distant_threads))
                                  : nullptr,
                      .helpers = platform_.make_helpers("weightlift-file", limits_.threads, events_),
                      .staging = shared_pool_};
  devices_.push_back({id, std::make_unique<Device>(limits_, platform_, std::move(parts))});
  return *devices_.back().device;
}

Turn* DeviceSet::next_turn() {
  if (devices_.size() == 1) return devices_.front().device->next_turn(Priority::Low);
  share_staging();
  for (const Priority lowest : {Priority::High, Priority::Normal, Priority::Low}) {
    for (size_t asked = 0; asked < devices_.size(); ++asked) {
      Device& device = *devices_[next_to_ask_].device;
      next_to_ask_ = (next_to_ask_ + 1) % devices_.size();
      if (Turn* turn = device.next_turn(lowest)) return turn;
    }
  }
  return nullptr;
}

Time DeviceSet::new_pool_time() const {
  Time first_stall = kNever;
  Time last_to_benefit = Time::min();
  for_each([&](const Device& device) {
    if (&device.staging() != shared_pool_.get()) return;
    first_stall = std::min(first_stall, device.stall_time());
    if (device.lacks_slots()) last_to_benefit = std::max(last_to_benefit, device.stall_time());
  });
  // A device that lacks slots moves to the new pool only if it hasn't stalled itself by then. So one that is
  // alone never gets a second pool.
  const Time due = std::max(first_stall, next_try_for_pool_);
  return due < last_to_benefit && platform_.now() < last_to_benefit ? due : kNever;
}

void DeviceSet::share_staging() {
  if (!stalled_pools_.empty()) {
    for_each([&](Device& device) {
      if (!device.has_claims()) device.use_staging(shared_pool_);
    });
    // A device may still be using a pool whose slots are all free, because its claims are in an older one.
    std::erase_if(stalled_pools_, [](const auto& pool) { return pool->all_free() && pool.use_count() == 1; });
  }
  const Time due = new_pool_time();
  if (due == kNever || platform_.now() < due) return;

  const auto fresh = without_throwing([&] {
    stalled_pools_.reserve(stalled_pools_.size() + 1);
    return platform_.make_staging(limits_.staging_bytes, limits_.chunk_bytes);
  });
  const Time now = platform_.now();
  if (!fresh) {  // The others make do with what is left of the pool, for a while.
    next_try_for_pool_ = now + Device::kStallTime;
    return;
  }
  for_each([&](Device& device) {
    if (now < device.stall_time()) device.use_staging(*fresh);
  });
  stalled_pools_.push_back(std::exchange(shared_pool_, *fresh));
}

Time DeviceSet::deadline() const {
  Time deadline = new_pool_time();
  for_each([&](const Device& device) { deadline = std::min(deadline, device.pause_end()); });
  return deadline;
}

bool DeviceSet::release_if_idle() {
  bool holds_any = shared_pool_->release_if_idle() || !stalled_pools_.empty();
  for_each([&](Device& device) { holds_any |= device.release_if_idle(); });
  return holds_any;
}

}  // namespace weightlift::detail
