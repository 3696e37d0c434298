#include "schedule/own_staging.h"

#include <algorithm>
#include <utility>

namespace weightlift::detail {

std::shared_ptr<StagingPool> OwnStaging::small() {
  const size_t slots = std::min(size_t{limits_.depth} * 3 / 2 + 2, kMostSmallSlots);
  if (!small_ && limits_.small_slot_bytes != 0)
    small_ = make(slots * limits_.small_slot_bytes, limits_.small_slot_bytes);
  return small_;
}

std::shared_ptr<StagingPool> OwnStaging::large(uint64_t needed_bytes, bool may_grow) {
  if (large_ || limits_.large_chunk_bytes == 0 || std::exchange(has_asked_for_large_, true)) return large_;
  uint64_t size = limits_.staging_bytes;
  if (const std::optional<uint64_t> room = may_grow ? platform_.memory_room() : std::nullopt) {
    const uint64_t spare = *room - std::min(*room, needed_bytes + limits_.staging_bytes);
    size = std::min<uint64_t>(spare / 2, limits_.most_large_staging_bytes);
  }
  if (size >= std::max(limits_.staging_bytes, 2 * limits_.large_chunk_bytes))
    large_ = make(static_cast<size_t>(size), limits_.large_chunk_bytes);
  return large_;
}

std::shared_ptr<StagingPool> OwnStaging::make(size_t size, size_t slot_bytes) {
  const auto pool = without_throwing([&] { return platform_.make_staging(size, slot_bytes); });
  return pool ? *pool : nullptr;
}

bool OwnStaging::release_if_idle() {
  has_asked_for_large_ = false;
  for (std::shared_ptr<StagingPool>* pool : {&small_, &large_}) {
    if (*pool && !(*pool)->release_if_idle() && pool->use_count() == 1) pool->reset();
  }
  return small_ || large_;
}

}  // namespace weightlift::detail
