#include "schedule/feed.h"

#include <cassert>
#include <utility>

#include "schedule/device.h"

namespace weightlift::detail {
namespace {

// How many cached chunks may wait. With the default sizes that is 8 GiB of the file or more, and 2 MB of
// transfers.
constexpr size_t kMostCached = 4096;

}  // namespace

Feed::Feed(Job& job, const Batch& batch, std::span<Source> sources, const LoadOptions& options)
    : job_(job),
      sources_(sources),
      observed_(options.observer != nullptr),
      plan_(batch.spans, options.order) {}

Source* Feed::source_to_cut() const {
  if (plan_.done()) return nullptr;
  Source& source = sources_[plan_.next_source()];
  return planned_.size() < source.device().limits().lookahead() && cached_.size() < kMostCached ? &source
                                                                                                : nullptr;
}

Transfer* Feed::cut() {
  Source& source = sources_[plan_.next_source()];
  const Limits& limits = source.device().limits();
  // Small staged chunks are still in the CPU's cache when they are copied. That doesn't pay in an observed
  // load, whose pace the observer sets, and two threads that copy into one new huge page both zero it.
  Chunk chunk =
      plan_.next(source.routes(), {limits.chunk_bytes, observed_ ? UINT64_MAX : limits.staged_chunk_bytes});
  const bool cached = !chunk.edge && source.is_cached(chunk);
  if (cached) {
    chunk.route = Route::Buffered;
    plan_.route(chunk, source.routes());
  }
  if (plan_.done()) {
    for (Source& each : sources_) each.close_probe();
  }

  // With one read at a time there is nothing to overlap, so every chunk keeps its place in the order.
  const bool waits_apart = cached && chunk.address != nullptr && limits.depth > 1;
  if (waits_apart && join_last_copy(chunk, limits)) return nullptr;
  auto* transfer = new Transfer(job_, std::move(chunk), next_sequence_++, cached);
  (waits_apart ? cached_ : planned_).push(*transfer);
  return transfer;
}

// Once every thread has copies waiting, joining them makes a cached load about 5% faster.
bool Feed::join_last_copy(const Chunk& chunk, const Limits& limits) {
  if (cached_.size() < limits.lookahead()) return false;
  const Chunk& last = cached_.back()->chunk();
  if (last.pieces.front().span != chunk.pieces.front().span || last.wanted_end != chunk.wanted_begin ||
      last.length + chunk.length > limits.joined_copy_bytes) {
    return false;
  }
  cached_.back()->extend(chunk);
  return true;
}

Transfer* Feed::next_read() {
  // One that waits for a slot must not block one that holds a slot, and only needs reading again.
  for (Transfer* retry = retries_.front(); retry != nullptr; retry = Fifo<Transfer>::after(*retry)) {
    if (!rerouted(*retry).needs_slot()) return retry;
  }
  if (!retries_.empty()) return retries_.front();
  Transfer* first = planned_.front();
  return first != nullptr && first->state() == Transfer::State::Waiting ? &rerouted(*first) : nullptr;
}

Transfer& Feed::rerouted(Transfer& transfer) {
  Source& source = sources_[transfer.chunk().source];
  source.refresh_routes();
  transfer.reroute(plan_, source.routes());
  return transfer;
}

void Feed::take(Transfer& transfer) {
  (&transfer == cached_.front()    ? cached_
   : &transfer == planned_.front() ? planned_
                                   : retries_)
      .remove(transfer);
}

void Feed::put_back(Transfer& transfer) {
  transfer.enter(Transfer::State::Waiting);
  const bool waits_apart =
      transfer.is_plain_copy() && sources_[transfer.chunk().source].device().limits().depth > 1;
  (waits_apart ? cached_ : retries_).push_front(transfer);
}

Transfer* Feed::drop_one() {
  if (Transfer* transfer = cached_.pop()) return transfer;
  if (Transfer* transfer = retries_.pop()) return transfer;
  const bool may_drop = !planned_.empty() && planned_.front()->state() == Transfer::State::Waiting;
  return may_drop ? planned_.pop() : nullptr;
}

}  // namespace weightlift::detail
