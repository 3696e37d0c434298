#include "schedule/device.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/retry.h"

namespace weightlift::detail {

void Turn::leave() {
  if (line_ != nullptr) std::exchange(line_, nullptr)->remove(*this);
}

void Device::line_up(Turn& turn, Turn::Demand demand) {
  turn.demand_ = demand;
  Fifo<Turn>& line = tiers_[turn.priority_].line(demand.need);
  if (turn.line_ == &line) return;
  turn.leave();
  turn.line_ = &line;
  turn.number_ = next_number_++;
  line.push(turn);
}

Turn* Device::next_turn(Priority lowest) {
  for (const Tier& tier : tiers_) {
    if (Turn* turn = choose(tier)) {
      turn->leave();
      return turn;
    }
    // This priority's next reads are moments away, and must not find the device filled by a lower one.
    if (tier.prefaults > 0 || &tier == &tiers_[lowest]) break;
  }
  return nullptr;
}

Turn* Device::choose(const Tier& tier) const {
  // A copy ends far sooner than a read from the drive, so by taking turns alone copies would get hardly any
  // of the room. They go first for as long as they have less than half of their queue's room. Beyond that
  // they take turns, up to Limits::copies_in_flight().
  Turn* oldest = first_that_can_go(tier, Need::Copy);
  if (oldest != nullptr) {
    const uint32_t room = oldest->demand_.on_ring ? limits_.depth : std::min(limits_.depth, limits_.threads);
    if (copies_in_flight_ < room / 2) return oldest;
  }
  for (const Need need : {Need::Cut, Need::Read, Need::MemorySlot, Need::CallbackSlot}) {
    Turn* turn = first_that_can_go(tier, need);
    if (turn != nullptr && (oldest == nullptr || turn->number_ < oldest->number_)) oldest = turn;
  }
  return oldest;
}

Turn* Device::first_that_can_go(const Tier& tier, Need need) const {
  Turn* turn = tier.line(need).front();
  if (turn == nullptr) return nullptr;
  if (need == Need::Cut) return may_prefault(turn->priority_) ? turn : nullptr;
  if (need == Need::Copy)
    return copies_in_flight_ < limits_.copies_in_flight() && has_room(turn->demand_.on_ring) ? turn : nullptr;
  if (bytes_in_flight_ >= limits_.bytes_in_flight) return nullptr;
  // A job that has its share of the slots is passed over. There are fewer such jobs than slots. If even a job
  // that has none is refused, so would all the others be.
  while (need != Need::Read && turn != nullptr && !may_have_slot(turn->demand_)) {
    turn = turn->demand_.slots_held > 0 ? turn->next : nullptr;
  }
  return turn != nullptr && has_room(turn->demand_.on_ring) ? turn : nullptr;
}

bool Device::has_room(bool on_ring) const {
  return reads_in_flight_ < limits_.depth &&
         (on_ring ? parts_.ring->has_room() : reads_on_pool_ < parts_.pool->capacity());
}

bool Device::may_have_slot(const Turn::Demand& demand) const {
  const size_t free = staging().free_slots();
  if (free > 1) return is_within_share(demand.slots_held, free) && is_within_share(claims_.size(), free);
  // The last slot is kept for when sinks have all the others, so that they never stop a load into memory.
  return free == 1 && demand.need == Need::MemorySlot && staging().held_by_memory_loads() == 0;
}

void Device::claim_slot(Transfer& transfer, bool for_callbacks) {
  transfer.exchange_slot(parts_.staging->take(for_callbacks));
  transfer.claim().since = clock_.now();
  claims_.push(transfer.claim());
}

bool Device::lacks_slots() const {
  if (bytes_in_flight_ >= limits_.bytes_in_flight) return false;
  for (const Tier& tier : tiers_) {
    for (const Need need : {Need::MemorySlot, Need::CallbackSlot}) {
      const Turn* turn = tier.line(need).front();
      if (turn != nullptr && has_room(turn->demand_.on_ring) && !may_have_slot(turn->demand_)) return true;
    }
  }
  return false;
}

void Device::start_read(Transfer& transfer) {
  assert(has_room(transfer.on_ring()));
  ++reads_in_flight_;
  if (transfer.is_plain_copy()) {
    ++copies_in_flight_;
  } else {
    bytes_in_flight_ += transfer.length;
  }
  if (transfer.on_ring()) return parts_.ring->submit(transfer);
  ++reads_on_pool_;
  parts_.pool->submit(transfer);
}

void Device::read_ended(const Transfer& transfer) {
  assert(reads_in_flight_ > 0);
  --reads_in_flight_;
  if (!transfer.on_ring()) --reads_on_pool_;
  if (transfer.is_plain_copy()) {
    --copies_in_flight_;
  } else {
    bytes_in_flight_ -= transfer.length;
  }
}

Fifo<Request> Device::reap_pool() const { return reads_on_pool_ > 0 ? parts_.pool->reap() : Fifo<Request>(); }

void Device::pause(Transfer& transfer) {
  transfer.enter(Transfer::State::Paused);
  if (paused_.empty()) pause_end_ = clock_.now() + kPause;
  paused_.push(transfer);
}

Fifo<Transfer> Device::take_resumed() {
  if (paused_.empty() || clock_.now() < pause_end_) return {};
  pause_end_ = kNever;
  return std::exchange(paused_, {});
}

bool Device::release_if_idle() const {
  const bool has_readers = parts_.pool && parts_.pool->release_if_idle();
  return parts_.helpers->release_if_idle() || has_readers;
}

}  // namespace weightlift::detail
