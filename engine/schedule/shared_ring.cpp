#include "schedule/shared_ring.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/retry.h"

namespace weightlift::detail {

void SharedRing::submit(Request& request) {
  assert(has_room());
  ++in_flight_;
  ++unflushed_;
  queue_.submit(request);
}

SharedRing::Refused SharedRing::flush() {
  const Refusal refusal = queue_.flush();
  in_flight_ -= refusal.requests.size();
  if (std::exchange(unflushed_, 0) > refusal.requests.size()) refusals_in_a_row_ = 0;
  if (refusal.requests.empty()) return {};

  refusals_in_a_row_ = std::min(refusals_in_a_row_ + 1, kMostAttempts);
  if (refusal.is_temporary() && refusals_in_a_row_ < kMostAttempts) {
    paused_until_ = refusals_in_a_row_ <= kQuickAttempts ? clock_.now() : clock_.now() + kPause;
    return {refusal.requests};
  }
  // With a fallback, later loads shouldn't each wait a second for a ring that a sandbox refuses for good.
  if (!has_fallback_) refusals_in_a_row_ = 0;
  return {refusal.requests, refusal.error};
}

Fifo<Request> SharedRing::reap() {
  if (paused_until_ != kNever && clock_.now() >= paused_until_) paused_until_ = kNever;
  const Fifo<Request> completed = queue_.reap();
  in_flight_ -= completed.size();
  return completed;
}

}  // namespace weightlift::detail
