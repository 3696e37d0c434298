#include "schedule/sink_session.h"

#include <utility>

namespace weightlift::detail {

Task* SinkSession::begin(size_t staging_bytes) {
  if (batch_.sinks.empty()) return nullptr;
  begin_.sinks = batch_.sinks;
  begin_.staging_bytes = staging_bytes;
  return &begin_;
}

Result<void> SinkSession::BeginTask::work() {
  for (Sink* sink : sinks) {
    if (Result<void> result = sink->begin(); !result) return result;
    begun.sinks = sinks.first(begun.sinks.size() + 1);
    if (begun.lender != nullptr) continue;
    begun.loan = sink->lend(staging_bytes);
    if (begun.loan.data != nullptr) begun.lender = sink;
  }
  return {};
}

void SinkSession::add(Transfer& transfer) {
  transfer.enter(Transfer::State::AwaitingCallbacks);
  awaiting_callbacks_.push(transfer);
}

// One task takes all that are due, so that the helper needn't sleep between them. An observer needs them in
// order. They got their slots in that order, so waiting for the next one can't deadlock.
Task* SinkSession::run_callbacks(const std::atomic<bool>& cancelled) {
  for (Transfer* transfer = awaiting_callbacks_.front(); transfer != nullptr;) {
    if (observer_ != nullptr && transfer->sequence() != next_to_observe_) {
      transfer = Fifo<Transfer>::after(*transfer);
      continue;
    }
    ++next_to_observe_;
    awaiting_callbacks_.remove(*transfer);
    ledger_.begin(Work::Sink, *transfer);
    callbacks_.handovers.push(transfer->start_handover(batch_, events_));
    transfer = awaiting_callbacks_.front();
  }
  callbacks_.observer = observer_;
  callbacks_.cancelled = &cancelled;
  return callbacks_.handovers.empty() ? nullptr : &callbacks_;
}

// After a failure or a cancel, the remaining chunks are only handed back.
Result<void> SinkSession::CallbacksTask::work() {
  Result<void> so_far;
  while (Handover* handover = handovers.pop()) {
    if (so_far && cancelled->load()) so_far = detail::cancelled();
    so_far = handover->run(observer, std::move(so_far));
  }
  return so_far;
}

Task* SinkSession::finish(bool complete) {
  finish_.begun = begin_.begun;
  finish_.observer = complete ? observer_ : nullptr;
  finish_.complete = complete;
  return finish_.observer != nullptr || !finish_.begun.sinks.empty() ? &finish_ : nullptr;
}

Result<void> SinkSession::FinishTask::work() {
  Result<void> so_far = observer != nullptr ? observer->finish() : Result<void>();
  if (begun.lender != nullptr) begun.lender->take_back(begun.loan);
  for (Sink* sink : begun.sinks) {
    Result<void> finished = sink->finish(complete && so_far.ok());
    if (so_far) so_far = std::move(finished);
  }
  return so_far;
}

}  // namespace weightlift::detail
