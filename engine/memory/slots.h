#pragma once

#include <cstddef>
#include <optional>

#include <weightlift/sink.h>

#include "memory/staging_ring.h"

namespace weightlift::detail {

// One load's use of staging memory: a share of the engine's ring, or all of what a sink has lent it.
//
// No vendor promises that its pinned memory takes direct reads. So the first one is a trial, made while no
// other slot is out, and if it is refused the load can move to the engine's ring with nothing to undo.
class Slots {
 public:
  // `may_stall` if the load's slots wait on the caller's code.
  Slots(StagingRing& engine_ring, bool may_stall) : engine_ring_(engine_ring), may_stall_(may_stall) {}

  // Stages through `memory` from now on, or returns false if it holds no aligned chunk.
  bool borrow(Sink::Staging memory, size_t chunk_bytes);
  bool borrows_any_of(Sink::Staging memory) const;
  bool borrowing() const { return loan_.has_value(); }

  // Null if the load must wait.
  std::byte* take(bool for_direct_read);
  void give_back(std::byte* slot);
  size_t held() const { return held_; }

  bool on_trial() const { return trial_ == Trial::Running; }
  void pass_trial() { trial_ = Trial::Passed; }
  // Takes the trial's slot back, and ends the loan.
  void fail_trial();

 private:
  enum class Trial { Due, Running, Passed };

  StagingRing& engine_ring_;
  bool may_stall_;
  size_t held_ = 0;
  Sink::Staging lent_;
  std::optional<StagingRing> loan_;
  Trial trial_ = Trial::Due;
};

}  // namespace weightlift::detail
