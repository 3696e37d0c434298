#include "schedule/lifecycle.h"

#include "file/direct_check.h"
#include "memory/host_memory.h"

namespace weightlift::detail {
namespace {

Chore* own_chore(Job& job, Chore::Kind kind, Bracket* bracket = nullptr) {
  job.chore.kind = kind;
  job.chore.bracket = bracket;
  job.chore_out = true;
  return &job.chore;
}

void retire(Transfer& transfer) {
  const std::unique_ptr<Transfer> owned(&transfer);
  --transfer.job->transfers;
  if (transfer.slot != nullptr) transfer.job->slots->give_back(transfer.slot);
}

// Counts the chunk's pieces that are bound for sinks, or those bound for memory, as delivered.
void credit(const Transfer& transfer, bool sinks) {
  Job& job = *transfer.job;
  const Route route = transfer.chunk.route;
  uint64_t& by_route = route == Route::InPlace  ? job.report.bytes_in_place
                       : route == Route::Staged ? job.report.bytes_staged
                                                : job.report.bytes_buffered;
  for (const Piece& piece : transfer.chunk.pieces) {
    const Span& span = job.batch.spans[piece.span];
    if ((span.sink != nullptr) != sinks) continue;
    const uint64_t bytes = piece.end - piece.begin;
    by_route += bytes;
    job.report.bytes += bytes;
    job.status->deliver(job.batch, piece);
    if (!span.bracket) continue;
    Bracket& bracket = job.batch.brackets[*span.bracket];
    bracket.missing -= bytes;
    if (bracket.missing == 0) job.filled_brackets.push(bracket);
  }
}

// Sends all that are ready, so that the helper needn't sleep between them. An observer needs them in order.
// They got their slots in that order, so waiting can't deadlock.
Chore* show_next(Job& job) {
  for (size_t passed_over = 0; passed_over < job.unshown.size();) {
    Transfer& transfer = *job.unshown.pop();
    if (job.options.observer == nullptr || transfer.sequence == job.next_to_show) {
      ++job.next_to_show;
      job.showing.push(transfer);
      passed_over = 0;
    } else {
      job.unshown.push(transfer);
      ++passed_over;
    }
  }
  return job.showing.empty() ? nullptr : own_chore(job, Chore::Kind::Show);
}

}  // namespace

Chore* prepare(Job& job, Chore::Kind done) {
  using Kind = Chore::Kind;
  if (!job.failed()) {
    if (done < Kind::Check && needs_direct_check(job)) return own_chore(job, Kind::Check);
    if (done < Kind::Open && !job.batch.brackets.empty()) return own_chore(job, Kind::Open);
    if (done < Kind::Begin && !job.batch.sinks.empty()) return own_chore(job, Kind::Begin);
  }
  job.phase = Job::Phase::Reading;
  return nullptr;
}

void on_bytes_in_memory(Transfer& transfer) {
  credit(transfer, /*sinks=*/false);
  if (transfer.chunk.address == nullptr && transfer.job->has_callbacks()) {
    transfer.job->unshown.push(transfer);
  } else {
    retire(transfer);
  }
}

void on_written(Transfer& transfer) {
  if (transfer.chore.outcome) credit(transfer, /*sinks=*/true);
  retire(transfer);
}

Chore* tend(Job& job, bool shutting_down) {
  if (!job.plan.done() || job.transfers > 0) job.heed_cancel(shutting_down);
  if (job.failed()) {
    while (!job.upcoming.empty() && !job.upcoming.front()->faulting) retire(*job.upcoming.pop());
    for (Fifo<Transfer>* waiting : {&job.set_aside, &job.unread, &job.unshown}) {
      while (Transfer* transfer = waiting->pop()) retire(*transfer);
    }
  }
  if (job.chore_out) return nullptr;
  if (Bracket* filled = job.filled_brackets.pop()) return own_chore(job, Chore::Kind::Close, filled);
  if (job.transfers > 0) return show_next(job);
  if (!job.failed() && !job.plan.done()) return nullptr;

  // Nothing is in a queue, with a helper or with a sink, and nothing more will be.
  while (job.brackets_swept < job.batch.brackets.size()) {
    Bracket& bracket = job.batch.brackets[job.brackets_swept++];
    if (bracket.is_open) return own_chore(job, Chore::Kind::Close, &bracket);
  }
  job.phase = job.needs_finish() ? Job::Phase::Finishing : Job::Phase::Finished;
  return job.phase == Job::Phase::Finishing ? own_chore(job, Chore::Kind::Finish) : nullptr;
}

void end(Job& job) {
  for (const auto& memory : job.batch.memories) memory->show_to_children();
  job.report.seconds = std::chrono::duration<double>(Clock::now() - job.submitted).count();
  job.report.block_seconds = job.block_clock.seconds();
  job.report.tail_seconds = job.tail_clock.seconds();
  const std::shared_ptr<LoadStatus> status = job.status;
  status->end(job.failed() ? Result<Report>(job.outcome.error()) : Result<Report>(std::move(job.report)));
}

}  // namespace weightlift::detail
