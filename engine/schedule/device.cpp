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
  Fifo<Turn>& line = tiers_[turn.priority_].line(demand);
  if (turn.line_ == &line && !demand.continues) return;
  turn.leave();
  turn.line_ = &line;
  turn.number_ = demand.continues ? 0 : ++last_number_;
  demand.continues ? line.push_front(turn) : line.push(turn);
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
  Turn* oldest = nullptr;
  for (const Fifo<Turn>& line : tier.lines) {
    Turn* turn = line.empty() ? nullptr : first_that_can_go(line);
    if (turn == nullptr) continue;
    // A copy ends far sooner than a read from the drive, so by taking turns alone copies would get hardly any
    // of the room. They go first for as long as they have less than half of their queue's room. Beyond that
    // they take turns, up to Limits::copies_in_flight().
    if (turn->need() == Need::Copy) {
      const uint32_t room = turn->demand_.on_ring ? limits_.depth : std::min(limits_.depth, limits_.threads);
      if (copies_in_flight_ < room / 2) return turn;
    }
    if (oldest == nullptr || turn->number_ < oldest->number_) oldest = turn;
  }
  return oldest;
}

Turn* Device::first_that_can_go(const Fifo<Turn>& line) const {
  Turn* turn = line.front();
  const Need need = turn->need();
  if (need == Need::Cut) return may_prefault(turn->priority_) ? turn : nullptr;
  if (need == Need::Copy)
    return copies_in_flight_ < limits_.copies_in_flight() && has_room(turn->demand_.on_ring) ? turn : nullptr;
  for (uint32_t without_handle = 0; turn != nullptr && may_read(*turn); turn = turn->next) {
    if (!streams_.has_free_handle(turn->demand_.stream)) {
      // Any number of jobs may wait for one file, so only a few are passed over.
      if (++without_handle == Tuner::kMostStreams) break;
    } else if (need == Need::Read || may_have_slot(turn->demand_)) {
      return has_room(turn->demand_.on_ring) ? turn : nullptr;
    } else if (turn->demand_.slots_held == 0) {
      // A job that has its share of the slots is passed over. There are fewer such jobs than slots. If even a
      // job that has none is refused, so would all the others be.
      break;
    }
  }
  return nullptr;
}

bool Device::may_read(const Turn& turn) const {
  return turn.demand_.stream.file != nullptr ? streams_.in_flight() < tuner_.streams()
                                             : bytes_in_flight_ < tuner_.bytes_in_flight(turn.priority_);
}

bool Device::could_stream(Streams::Choice choice, Priority priority) const {
  uint32_t streams = 0;
  for (const Tier& tier : tiers_) {
    streams += tier.streams;
    if (&tier == &tiers_[priority]) break;
  }
  return streams < tuner_.streams() && streams_.has_free_handle(choice);
}

bool Device::has_room(bool on_ring) const {
  return reads_in_flight_ < limits_.depth &&
         (on_ring ? parts_.ring->has_room() : reads_on_pool_ < tuner_.pool_threads());
}

bool Device::may_have_slot(const Turn::Demand& demand) const {
  const bool is_shared = demand.own_pool == nullptr;
  const StagingPool& pool = is_shared ? staging() : *demand.own_pool;
  const size_t free = pool.free_slots();
  if (free > 1)
    return is_within_share(demand.slots_held, free) && (!is_shared || is_within_share(claims_.size(), free));
  // The last slot is kept for when sinks have all the others, so that they never stop a load into memory.
  return free == 1 && demand.need == Need::MemorySlot && pool.held_by_memory_loads() == 0;
}

void Device::claim_slot(Transfer& transfer, StagingPool* own_pool, bool for_callbacks) {
  transfer.exchange_slot((own_pool != nullptr ? *own_pool : *parts_.staging).take(for_callbacks));
  if (own_pool != nullptr) return;  // No other device can want it.
  transfer.claim().since = clock_.now();
  claims_.push(transfer.claim());
}

bool Device::lacks_slots() const {
  for (const Tier& tier : tiers_) {
    for (const Fifo<Turn>& line : tier.lines) {
      const Turn* turn = line.front();
      if (turn == nullptr || turn->need() < Need::MemorySlot || turn->demand_.own_pool != nullptr) continue;
      if (may_read(*turn) && has_room(turn->demand_.on_ring) && !may_have_slot(turn->demand_)) return true;
    }
  }
  return false;
}

void Device::start_read(Transfer& transfer) {
  assert(has_room(transfer.on_ring()));
  ++reads_in_flight_;
  Flight& flight = transfer.flight();
  const bool streamed = flight.stream.file != nullptr;
  if (streamed) {
    ++tiers_[flight.priority].streams;
    flight.handle = streams_.start(flight.stream, transfer.offset, transfer.length);
    if (flight.handle > 0) transfer.fd = flight.stream.file->extra_handle(flight.handle);
  } else if (transfer.is_plain_copy()) {
    ++copies_in_flight_;
  } else {
    bytes_in_flight_ += transfer.length;
  }
  // Any other buffered read may find its bytes in the page cache, and so says nothing of the device.
  if (streamed || transfer.direct) {
    flight.lesson = {transfer.since(), transfer.length, streamed ? streams_.in_flight() : bytes_in_flight_,
                     streamed};
    tuner_.read_started(flight.lesson);
  }
  if (transfer.on_ring()) return parts_.ring->submit(transfer);
  ++reads_on_pool_;
  parts_.pool->submit(transfer);
}

void Device::read_ended(Transfer& transfer) {
  assert(reads_in_flight_ > 0);
  --reads_in_flight_;
  if (!transfer.on_ring()) --reads_on_pool_;
  const Flight& flight = transfer.flight();
  const bool streamed = flight.stream.file != nullptr;
  if (streamed) {
    --tiers_[flight.priority].streams;
    streams_.end(flight.stream, flight.handle);
  } else if (transfer.is_plain_copy()) {
    --copies_in_flight_;
  } else {
    bytes_in_flight_ -= transfer.length;
  }
  if (streamed || transfer.direct)
    tuner_.read_ended(flight.lesson, transfer.result == static_cast<int32_t>(transfer.length), clock_.now());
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

bool Device::release_if_idle() {
  const bool has_staging = own_staging_.release_if_idle();
  const bool has_readers = parts_.pool && parts_.pool->release_if_idle();
  return parts_.helpers->release_if_idle() || has_readers || has_staging;
}

}  // namespace weightlift::detail
