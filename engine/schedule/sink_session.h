#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include <weightlift/observer.h>
#include <weightlift/sink.h>

#include "schedule/delivery.h"
#include "schedule/ledger.h"
#include "schedule/transfer.h"

namespace weightlift::detail {

// A job's calls of the caller's code: its sinks and its observer. Each method that returns a task returns
// null if there is nothing to call. The job has one task out at a time, so the caller gets one call at a
// time.
class SinkSession {
 public:
  // `batch`, `events` and `ledger` must outlive it. `observer` may be null.
  SinkSession(const Batch& batch, Observer* observer, Mailbox<Event>& events, Ledger& ledger)
      : batch_(batch), observer_(observer), events_(events), ledger_(ledger) {}

  bool has_callbacks() const { return observer_ != nullptr || !batch_.sinks.empty(); }

  // Begins the sinks, and asks them to lend `staging_bytes`.
  Task* begin(size_t staging_bytes);
  // Once that is done. Its data is null if no sink offered any.
  Sink::Staging lent() const { return begin_.begun.loan; }

  // Takes a transfer whose bytes are in its slot.
  void add(Transfer& transfer);
  // Hands over all the transfers that are due. Each returns with an event of its own.
  Task* run_callbacks(const std::atomic<bool>& cancelled);
  // Removes and returns a transfer that hasn't been handed over, or null.
  Transfer* drop_one() { return awaiting_callbacks_.pop(); }

  // Asks for the observer's verdict if the load is `complete`, and finishes the sinks that were begun.
  Task* finish(bool complete);

 private:
  // What there is to undo at the end.
  struct Begun {
    std::span<Sink* const> sinks;
    Sink* lender = nullptr;
    Sink::Staging loan;
  };
  struct BeginTask final : Task {
    Result<void> work() override;

    std::span<Sink* const> sinks;
    size_t staging_bytes = 0;
    Begun begun;
  };
  struct CallbacksTask final : Task {
    Result<void> work() override;

    Fifo<Handover> handovers;
    Observer* observer = nullptr;
    const std::atomic<bool>* cancelled = nullptr;
  };
  struct FinishTask final : Task {
    Result<void> work() override;

    Begun begun;
    Observer* observer = nullptr;
    bool complete = false;
  };

  const Batch& batch_;
  Observer* observer_;
  Mailbox<Event>& events_;
  Ledger& ledger_;
  Fifo<Transfer> awaiting_callbacks_;
  uint64_t next_to_observe_ = 0;
  BeginTask begin_;
  CallbacksTask callbacks_;
  FinishTask finish_;
};

}  // namespace weightlift::detail
