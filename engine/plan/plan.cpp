#include "plan/plan.h"

#include <algorithm>

namespace weightlift::detail {
namespace {

struct Stretch {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t size() const { return end > begin ? end - begin : 0; }
};

// The offsets, from `position` to the end of its row, that can be read straight into the destination. For a
// direct read that is whole blocks alone: one that crosses the end of the file zeroes the rest of its memory.
Stretch straight_stretch(const Span& span, uint64_t position, bool direct, const Routes& routes) {
  if (span.memory == nullptr || !routes.into_destination) return {};
  const Stretch row{span.offset_at(position), span.end_at(span.row_end(position))};
  if (!direct) return row;
  const bool lines_up = (address_of(span.memory + position) - row.begin) % routes.block == 0;
  if (!routes.in_place || !span.in_place() || !lines_up) return {};
  return {align_up(row.begin, routes.block), align_down(row.end, routes.block)};
}

// How many of a span's bytes at a time are taken together: small rows that lie close, so that a million of
// them make one piece for each chunk.
uint64_t dense_bytes(const Span& span) {
  if (span.stride - span.row_bytes > Plan::kWidestGap || span.row_bytes >= Plan::kShortestStretch)
    return span.row_bytes;
  uint64_t bytes = span.bytes;
  for (const Group* group = span.groups; group != nullptr; group = group->inner) {
    if (group->gap > Plan::kWidestGap) bytes = group->bytes;
  }
  return bytes;
}

// A mapped chunk is one range of one mapping, gaps included.
bool may_share_chunks(const Span& a, const Span& b) {
  return a.mapped() == b.mapped() &&
         (!a.mapped() || address_of(a.memory) - a.offset == address_of(b.memory) - b.offset);
}

}  // namespace

Plan::Plan(std::span<const Span> spans, Order order) : spans_(spans) {
  for (size_t i = 0; i < spans.size(); ++i) {
    const Span& span = spans[i];
    // A run is read by offset, so in the caller's order it can only grow forwards.
    const bool joins = i > 0 && span.source == spans[i - 1].source && may_share_chunks(span, spans[i - 1]) &&
                       span.offset <= runs_.back().end + kWidestGap &&
                       (order == Order::File || span.offset >= runs_.back().end);
    if (!joins) {
      runs_.push_back({i, span.offset, span.offset});
      runs_by_source_.resize(std::max(runs_by_source_.size(), span.source + 1));
      ++runs_by_source_[span.source];
    }
    runs_.back().span_end = i + 1;
    runs_.back().end = std::max(runs_.back().end, span.end());
  }
}

Chunk Plan::next(const Routes& routes, ChunkSizes sizes) {
  const uint64_t start = first_cursor()->offset;
  Chunk chunk{.source = next_source(), .pieces = {}, .wanted_begin = start, .wanted_end = start};
  uint64_t limit = routes.direct ? align_down(start, routes.block) + sizes.most
                                 : align_down(start, kBlockBytes) + std::max(sizes.most, sizes.streamed);

  const bool mapped = spans_[first_cursor()->span].mapped();
  if (mapped || (!routes.direct && sizes.fetched != 0)) limit = start - start % sizes.fetched + sizes.fetched;

  if (!mapped && routes.direct && routes.buffered_edges &&
      runs_by_source_[chunk.source] <= kMostRunsWithEdges) {
    const Stretch body{align_up(runs_[run_].begin, routes.block), align_down(runs_[run_].end, routes.block)};
    chunk.edge = start < body.begin || start >= body.end;
    if (body.size() > 0 && start < body.end) limit = std::min(limit, chunk.edge ? body.begin : body.end);
  }
  if (chunk.edge || !routes.direct) chunk.route = Route::Buffered;

  if (mapped) {
    chunk.route = Route::Mapped;
    while (first_cursor() != nullptr && first_cursor()->offset < limit) take(chunk, limit);
  } else {
    gather(chunk, limit, routes, sizes);
  }
  route(chunk, routes);
  if (first_cursor() == nullptr) ++run_;
  return chunk;
}

void Plan::route(Chunk& chunk, const Routes& routes) const {
  const bool direct = routes.direct && chunk.is_direct();
  const uint64_t unit = direct ? routes.block : 1;
  chunk.offset = align_down(chunk.wanted_begin, unit);
  chunk.length = align_up(chunk.wanted_end, unit) - chunk.offset;

  const Piece& piece = chunk.pieces.front();
  const Span& span = spans_[piece.span];
  if (span.mapped()) {
    chunk.address = span.memory + piece.begin;
    return;
  }
  const Stretch stretch = straight_stretch(span, piece.begin, direct, routes);
  const bool straight =
      chunk.pieces.size() == 1 && piece.end - piece.begin == chunk.length && stretch.size() >= chunk.length;
  chunk.address = straight ? span.memory + piece.begin : nullptr;
  chunk.route = !direct ? Route::Buffered : straight ? Route::InPlace : Route::Staged;
}

// The lowest cursor of the current run, or null. A span gets its cursor only when the cutting reaches it.
const Plan::Cursor* Plan::first_cursor() {
  if (unopened_span_ < runs_[run_].span_end &&
      (cursors_.empty() || spans_[unopened_span_].offset < cursors_.top().offset)) {
    cursors_.push({spans_[unopened_span_].offset, unopened_span_, 0});
    ++unopened_span_;
  }
  return cursors_.empty() ? nullptr : &cursors_.top();
}

// Adds pieces until `limit`, a wide gap, or a stretch that deserves a chunk of its own.
void Plan::gather(Chunk& chunk, uint64_t limit, const Routes& routes, ChunkSizes sizes) {
  while (const Cursor* cursor = first_cursor()) {
    const Span& span = spans_[cursor->span];
    const Stretch stretch = straight_stretch(span, cursor->position, chunk.is_direct(), routes);
    if (stretch.size() >= kShortestStretch) {
      if (chunk.pieces.empty() && stretch.begin == cursor->offset) {
        if (chunk.is_direct() && stretch.size() > sizes.most) {
          // End where a huge page does, so that no two threads fault in the same one.
          limit = std::min(
              limit, stretch.begin + sizes.most - address_of(span.memory + cursor->position) % sizes.most);
        }
        // Leave no remainder so short that it would be staged along with the tail.
        if (limit < stretch.end && limit >= stretch.begin + 2 * std::max(kShortestStretch, routes.block)) {
          limit = std::min(limit, align_down(stretch.end - kShortestStretch, routes.block));
        }
        return take(chunk, std::min(limit, stretch.end));
      }
      limit = std::min(limit, stretch.begin);
    }
    limit = std::min(limit, align_down(chunk.wanted_begin, kBlockBytes) + sizes.most);  // It must fit a slot.
    if (cursor->offset >= limit || cursor->offset > chunk.wanted_end + kWidestGap) return;
    const uint64_t unit = dense_bytes(span);
    take(chunk, std::min(limit, span.end_at(cursor->position - cursor->position % unit + unit)));
  }
}

// Moves the lowest cursor's bytes before `limit` into the chunk.
void Plan::take(Chunk& chunk, uint64_t limit) {
  const Cursor cursor = cursors_.top();
  const Span& span = spans_[cursor.span];
  const uint64_t end = span.position_at(limit);
  chunk.pieces.push_back({cursor.span, cursor.position, end});
  chunk.wanted_end = std::max(chunk.wanted_end, span.end_at(end));
  cursors_.pop();
  if (end < span.bytes) cursors_.push({span.offset_at(end), cursor.span, end});
}

}  // namespace weightlift::detail
