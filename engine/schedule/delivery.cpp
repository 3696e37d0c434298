#include "schedule/delivery.h"

#include <cstring>
#include <queue>

#include "file/direct_check.h"
#include "memory/host_memory.h"

namespace weightlift::detail {
namespace {

// Where a span's byte is in the transfer's slot.
std::byte* staged(const Transfer& transfer, const Span& span, uint64_t position) {
  return transfer.slot + (span.offset_at(position) - transfer.chunk.offset);
}

// Calls `visit(position, bytes, size)` for each row, or part of one, in a piece.
template <typename Visit>
void for_each_row(const Transfer& transfer, const Piece& piece, const Visit& visit) {
  const Span& span = transfer.job->batch.spans[piece.span];
  auto from = static_cast<uint64_t>(staged(transfer, span, piece.begin) - transfer.slot);
  uint64_t row_end = span.row_end(piece.begin);
  for (uint64_t position = piece.begin; position < piece.end; row_end += span.row_bytes) {
    const uint64_t size = std::min(row_end, piece.end) - position;
    visit(position, transfer.slot + from, static_cast<size_t>(size));
    position += size;
    from += size + span.stride - span.row_bytes;
  }
}

// Packs a piece's rows together at `to`, which may be where they start.
void pack(const Transfer& transfer, const Piece& piece, std::byte* to) {
  for_each_row(transfer, piece, [&](uint64_t position, const std::byte* bytes, size_t size) {
    std::memmove(to + (position - piece.begin), bytes, size);
  });
}

void copy(const Transfer& transfer) {
  for (const Piece& piece : transfer.chunk.pieces) {
    std::byte* memory = transfer.job->batch.spans[piece.span].memory;
    if (memory != nullptr) pack(transfer, piece, memory + piece.begin);
  }
}

// The rows of different pieces may interleave, so they are merged by offset.
Result<void> observe(const Transfer& transfer, Observer& observer) {
  const Batch& batch = transfer.job->batch;
  const auto later = [&](const Piece& a, const Piece& b) {
    return std::pair(batch.spans[a.span].offset_at(a.begin), a.span) >
           std::pair(batch.spans[b.span].offset_at(b.begin), b.span);
  };
  std::priority_queue pieces(later, transfer.chunk.pieces);
  while (!pieces.empty()) {
    const Piece piece = pieces.top();
    pieces.pop();
    const Span& span = batch.spans[piece.span];
    const Member& member = batch.members[span.first_member];
    const uint64_t end = std::min(piece.end, span.row_end(piece.begin));
    Result<void> seen =
        observer.observe({member.read, span.offset_at(piece.begin) - member.base,
                          staged(transfer, span, piece.begin), static_cast<size_t>(end - piece.begin)});
    if (!seen) return seen;
    if (end < piece.end) pieces.push({piece.span, end, piece.end});
  }
  return {};
}

// After the last of these, the transfer is the scheduler's again.
void end_write(Transfer& transfer, Mailbox<Chore>& scheduler, Result<void> outcome) {
  if (!outcome && !transfer.write_failed.exchange(true)) transfer.chore.outcome = std::move(outcome);
  if (transfer.unfinished_writes.fetch_sub(1) == 1) scheduler.post(transfer.chore);
}

void write_to_sinks(Transfer& transfer, Mailbox<Chore>& scheduler) {
  const std::vector<Span>& spans = transfer.job->batch.spans;
  const std::vector<Piece>& pieces = transfer.chunk.pieces;
  uint64_t earlier_end = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    const Span& span = spans[piece.span];
    const uint64_t end = span.end_at(piece.end);
    const bool shares_bytes =
        earlier_end > span.offset_at(piece.begin) ||
        (i + 1 < pieces.size() && spans[pieces[i + 1].span].offset_at(pieces[i + 1].begin) < end);
    earlier_end = std::max(earlier_end, end);
    if (span.sink == nullptr) continue;

    const auto write = [&](uint64_t position, const std::byte* bytes, size_t size) {
      if (transfer.write_failed.load()) return;
      transfer.unfinished_writes.fetch_add(1);
      // Two references fit inside a std::function, so this doesn't allocate.
      span.sink->write({span.sink_offset + position, bytes, size},
                       [&transfer, &scheduler](Result<void> outcome) {
                         end_write(transfer, scheduler, std::move(outcome));
                       });
    };
    if (shares_bytes) {
      for_each_row(transfer, piece, write);
    } else {  // A device pays for each write, so make it one.
      std::byte* bytes = staged(transfer, span, piece.begin);
      if (span.strided()) pack(transfer, piece, bytes);
      write(piece.begin, bytes, static_cast<size_t>(piece.end - piece.begin));
    }
  }
}

// After a failure or a cancel, the remaining chunks are only handed back.
void show(Job& job, Mailbox<Chore>& scheduler) {
  Observer* observer = job.options.observer;
  Result<void> outcome;
  while (Transfer* transfer = job.showing.pop()) {
    transfer->chore.kind = Chore::Kind::Written;
    transfer->unfinished_writes.store(1);  // Ours, until every write has been started.
    if (outcome && job.cancel_requested.load()) outcome = cancelled();
    if (outcome && observer != nullptr)
      outcome = without_throwing([&] { return observe(*transfer, *observer); });
    if (outcome) write_to_sinks(*transfer, scheduler);
    end_write(*transfer, scheduler, outcome);
  }
}

Result<void> open_brackets(Job& job) {
  for (Bracket& bracket : job.batch.brackets) {
    if (Result<void> opened = bracket.open(); !opened) return opened;
  }
  return {};
}

Result<void> begin(Job& job) {
  for (Sink* sink : job.batch.sinks) {
    if (Result<void> begun = sink->begin(); !begun) return begun;
    ++job.sinks_begun;
    if (job.lender != nullptr) continue;
    job.loan = sink->lend(job.settings.staging_bytes);
    if (job.loan.data != nullptr) job.lender = sink;
  }
  return {};
}

Result<void> finish(const Job& job) {
  for (const auto& probe : job.probes) {
    if (probe) probe->drop_fetched_pages();
  }
  Result<void> outcome = job.outcome;
  if (outcome && job.options.observer != nullptr) outcome = job.options.observer->finish();
  if (job.lender != nullptr) job.lender->take_back(job.loan);
  for (size_t i = 0; i < job.sinks_begun; ++i) {
    Result<void> finished = job.batch.sinks[i]->finish(outcome.ok());
    if (outcome) outcome = std::move(finished);
  }
  return outcome;
}

}  // namespace

void perform(Chore& chore, Mailbox<Chore>& scheduler) noexcept {
  switch (chore.kind) {
    case Chore::Kind::Check:
      chore.outcome = without_throwing([&] { return check_direct_reads(*chore.job); });
      break;
    case Chore::Kind::Open:
      chore.outcome = open_brackets(*chore.job);
      break;
    case Chore::Kind::Close:
      chore.outcome = chore.bracket->close();
      break;
    case Chore::Kind::Begin:
      chore.outcome = begin(*chore.job);
      break;
    case Chore::Kind::Prefault:
      prefault(chore.transfer->chunk.address, static_cast<size_t>(chore.transfer->chunk.length));
      break;
    case Chore::Kind::Copy:
      copy(*chore.transfer);
      break;
    case Chore::Kind::Show:
      show(*chore.job, scheduler);
      break;
    case Chore::Kind::Finish:
      chore.outcome = finish(*chore.job);
      break;
    case Chore::Kind::Admit:
    case Chore::Kind::Written:
      break;
  }
  scheduler.post(chore);
}

}  // namespace weightlift::detail
