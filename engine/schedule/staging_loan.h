#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include <weightlift/sink.h>

#include "memory/staging.h"
#include "schedule/outcome.h"

namespace weightlift::detail {

// The memory that all of an engine's jobs have on loan: the end of each range, by its start. It keeps two of
// them from staging through the same bytes when a sink lends those twice.
using LentRanges = std::map<uint64_t, uint64_t>;

// Memory that a sink has lent to one job, which then stages through it and takes none of the engine's slots.
//
// No vendor promises that its pinned memory takes direct reads. So the first one is a trial, made while no
// other slot is out. If it is refused, the job can move to the engine's slots with nothing to undo.
class StagingLoan {
 public:
  explicit StagingLoan(LentRanges& lent) : lent_(lent) {}

  // Borrows `memory` if it can be used, and otherwise notes why not.
  void accept(Sink::Staging memory, size_t chunk_bytes, Outcome& outcome);
  bool active() const { return pool_.has_value(); }
  // Every slot must be back. It does nothing if there is no loan.
  void end();

  bool has_slot(bool for_direct_read) const;
  Slot take(bool for_direct_read);
  bool owns(const Slot& slot) const { return active() && slot.pool == &*pool_; }
  void give_back(const Slot& slot);

  bool on_trial() const { return trial_ == Trial::Running; }
  void pass_trial() { trial_ = Trial::Passed; }

 private:
  enum class Trial { Due, Running, Passed };

  LentRanges& lent_;
  uint64_t start_ = 0;
  std::optional<StagingPool> pool_;
  Trial trial_ = Trial::Due;
};

}  // namespace weightlift::detail
