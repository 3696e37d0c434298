#include "schedule/delivery.h"

#include <cstring>
#include <queue>

namespace weightlift::detail {
namespace {

// Where in the slot the byte at `position` of `span` is.
std::byte* find_byte(const StagedChunk& staged, const Span& span, uint64_t position) {
  return staged.slot + (span.offset_at(position) - staged.chunk->offset);
}

// Calls `visit(position, bytes, size)` for each row, or part of one, in a piece.
template <typename Visit>
void for_each_row(const StagedChunk& staged, const Piece& piece, const Visit& visit) {
  const Span& span = staged.batch->spans[piece.span];
  uint64_t evenly_spaced = span.bytes;
  for (const Group* group = span.groups; group != nullptr; group = group->inner) evenly_spaced = group->bytes;
  for (uint64_t position = piece.begin; position < piece.end;) {
    const uint64_t end = std::min(piece.end, position - position % evenly_spaced + evenly_spaced);
    auto from = static_cast<uint64_t>(find_byte(staged, span, position) - staged.slot);
    for (uint64_t row_end = span.row_end(position); position < end; row_end += span.row_bytes) {
      const uint64_t size = std::min(row_end, end) - position;
      visit(position, staged.slot + from, static_cast<size_t>(size));
      position += size;
      from += size + span.stride - span.row_bytes;
    }
  }
}

// Packs a piece's rows together at `to`, which may be where they start.
void pack(const StagedChunk& staged, const Piece& piece, std::byte* to) {
  for_each_row(staged, piece, [&](uint64_t position, const std::byte* bytes, size_t size) {
    std::memmove(to + (position - piece.begin), bytes, size);
  });
}

// The rows of different pieces may interleave, so they are merged by offset.
Result<void> show(const StagedChunk& staged, Observer& observer) {
  const Batch& batch = *staged.batch;
  const auto later = [&](const Piece& a, const Piece& b) {
    return std::pair(batch.spans[a.span].offset_at(a.begin), a.span) >
           std::pair(batch.spans[b.span].offset_at(b.begin), b.span);
  };
  std::priority_queue pieces(later, staged.chunk->pieces);
  while (!pieces.empty()) {
    const Piece piece = pieces.top();
    pieces.pop();
    const Span& span = batch.spans[piece.span];
    const Member& member = batch.members[span.first_member];
    const uint64_t end = std::min(piece.end, span.row_end(piece.begin));
    Result<void> seen =
        observer.observe({member.read, span.offset_at(piece.begin) - member.base,
                          find_byte(staged, span, piece.begin), static_cast<size_t>(end - piece.begin)});
    if (!seen) return seen;
    if (end < piece.end) pieces.push({piece.span, end, piece.end});
  }
  return {};
}

}  // namespace

void copy_to_memory(const StagedChunk& staged) {
  for (const Piece& piece : staged.chunk->pieces) {
    std::byte* memory = staged.batch->spans[piece.span].memory;
    if (memory != nullptr) pack(staged, piece, memory + piece.begin);
  }
}

Result<void> CopyTask::work() {
  copy_to_memory(staged);
  return {};
}

void Handover::prepare(StagedChunk staged, Mailbox<Event>& events, const Event& done) {
  staged_ = staged;
  events_ = &events;
  done_ = done;
}

Result<void> Handover::run(Observer* observer, Result<void> so_far) {
  unfinished_writes_.store(1);  // This function counts as a write, until it has started all the real ones.
  if (so_far && observer != nullptr) so_far = without_throwing([&] { return show(staged_, *observer); });
  if (so_far) write_to_sinks();
  end_write(so_far);
  return so_far;
}

void Handover::write_to_sinks() {
  const std::vector<Span>& spans = staged_.batch->spans;
  const std::vector<Piece>& pieces = staged_.chunk->pieces;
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
      if (failed_.load()) return;
      unfinished_writes_.fetch_add(1);
      // One pointer fits inside a std::function, so this doesn't allocate.
      span.sink->write({span.sink_offset + position, bytes, size},
                       [this](Result<void> outcome) { end_write(std::move(outcome)); });
    };
    if (shares_bytes) {  // Packing in the slot would overwrite another piece's bytes.
      for_each_row(staged_, piece, write);
    } else {  // A device pays for each write, so the rows are packed into one.
      std::byte* bytes = find_byte(staged_, span, piece.begin);
      if (span.strided()) pack(staged_, piece, bytes);
      write(piece.begin, bytes, static_cast<size_t>(piece.end - piece.begin));
    }
  }
}

// From any thread. After the last call, the scheduler may destroy this object at any moment.
void Handover::end_write(Result<void> outcome) {
  if (!outcome && !failed_.exchange(true)) outcome_ = std::move(outcome);
  if (unfinished_writes_.fetch_sub(1) == 1) events_->post(done_);
}

}  // namespace weightlift::detail
