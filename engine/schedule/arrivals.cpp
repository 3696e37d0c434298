#include "schedule/arrivals.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace weightlift::detail {

Arrivals::Arrivals(const Batch& batch) : batch_(batch) {
  new_reads_.reserve(batch.members.size());
  missing_.reserve(batch.members.size());
  for (size_t span = 0; span < batch.spans.size(); ++span) {
    uint64_t begin = 0;
    for (const Member& member : batch.members_of(span))
      missing_.push_back(member.end - std::exchange(begin, member.end));
  }
}

void Arrivals::add(const Piece& piece) {
  new_bytes_ += piece.end - piece.begin;
  if (batch_.spans[piece.span].dma_buf) return;
  const std::span<const Member> members = batch_.members_of(piece.span);
  auto member = std::partition_point(members.begin(), members.end(),
                                     [&](const Member& m) { return m.end <= piece.begin; });
  for (uint64_t position = piece.begin; position < piece.end; ++member) {
    const uint64_t stop = std::min(piece.end, member->end);
    uint64_t& missing = missing_[static_cast<size_t>(&*member - batch_.members.data())];
    assert(missing >= stop - position);
    missing -= stop - position;
    if (missing == 0) new_reads_.push_back(member->read);
    position = stop;
  }
}

void Arrivals::complete(std::span<const size_t> reads) {
  for (const size_t read : reads) new_reads_.push_back(read);
}

void Arrivals::publish(ForkGuard& fork_guard, LoadStatus& status) {
  if (new_bytes_ == 0 && new_reads_.empty()) return;
  // First, because the handle may free a buffer as soon as it hears of its reads.
  for (const size_t read : new_reads_) fork_guard.read_completed(read);
  status.publish(std::exchange(new_bytes_, 0), new_reads_);
  new_reads_.clear();
}

}  // namespace weightlift::detail
