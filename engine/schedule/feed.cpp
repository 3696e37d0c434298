#include "schedule/feed.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "schedule/device.h"

namespace weightlift::detail {
namespace {

// How many cached chunks may wait. With the default sizes that is 8 GiB of the file or more, and 2 MB of
// transfers.
constexpr size_t kMostCached = 4096;
// How many chunks may wait in streams. That is 4 GiB of the file or more.
constexpr size_t kMostFollowing = 1024;
// Mapping what is cached takes less time than handing it to a thread, so such chunks are joined further than
// copies are.
constexpr uint64_t kMostJoinedMappedBytes = 64 << 20;

}  // namespace

Feed::Feed(Job& job, const Batch& batch, std::span<Source> sources, const LoadOptions& options,
           const StagingLoan& loan)
    : job_(job),
      sources_(sources),
      keeps_order_(options.observer != nullptr || options.order == Order::Given),
      priority_(options.priority),
      loan_(loan),
      plan_(batch.spans, options.order) {}

Source* Feed::source_to_cut() const {
  if (plan_.done() || cached_.size() >= kMostCached || following_.size() >= kMostFollowing) return nullptr;
  Source& source = sources_[plan_.next_source()];
  // A stream that can't be split needs only its next chunk.
  const bool in_one_stream =
      last_in_stream_ != nullptr && last_in_stream_ == planned_.back() && last_in_stream_->link().waits;
  return planned_.size() < (in_one_stream ? 2 : source.device().limits().lookahead()) ? &source : nullptr;
}

ChunkSizes Feed::sizes_for(Source& source) const {
  const Limits& limits = source.device().limits();
  const Tuner& tuner = source.device().tuner();
  ChunkSizes sizes{.most = limits.chunk_bytes};
  // Cached chunks stay small, so that every core gets some. An urgent read or a cancel must wait for a
  // stream's chunk, which takes long on a mount.
  const bool keeps_streams_short = source.file().storage.is_fuse || priority_ == Priority::Low;
  if (!last_was_cached_) sizes.streamed = limits.streamed_chunk_bytes / (keeps_streams_short ? 4 : 1);
  if (source.fills_cache() && !source.on_ring()) {
    // A fault reads two huge pages, so threads whose chunks were smaller would get in each other's way.
    const bool is_short = priority_ == Priority::Low || limits.streamed_chunk_bytes == 0;
    sizes.fetched = is_short ? limits.chunk_bytes : 2 * kHugePageBytes;
  }

  if (tuner.wants_large_requests(priority_) && !source.needs_order()) {
    // What a sink lends is worth more than large requests, unless it is too little to fill the pipe.
    if ((!loan_.active() || tuner.has_long_pipe()) && source.reserve_large_slots())
      sizes.most = limits.large_chunk_bytes;
  } else if (priority_ == Priority::Low && limits.low_chunk_bytes != 0) {
    sizes.most = std::min(sizes.most, align_up(limits.low_chunk_bytes, source.routes().block));
  }
  return sizes;
}

Transfer* Feed::cut() {
  Source& source = sources_[plan_.next_source()];
  const Limits& limits = source.device().limits();
  const Routes routes = source.routes_for_next_chunk();
  Chunk chunk = plan_.next(routes, sizes_for(source));
  const bool cached = !chunk.edge && source.is_cached(chunk);
  if (!chunk.edge) last_was_cached_ = cached;
  chunk.fetches = !cached && source.should_fetch(chunk);
  chunk.fetches_by_faults = source.suits_faults();
  if (cached && chunk.route != Route::Mapped) {
    chunk.route = Route::Buffered;
    plan_.route(chunk, routes);
  }
  if (plan_.done()) {
    for (Source& each : sources_) each.close_probe();
  }

  // With one read at a time there is nothing to overlap, so every chunk keeps its place in the order.
  const bool waits_apart = cached && chunk.address != nullptr && limits.depth > 1;
  if (waits_apart && join_last_copy(chunk, limits)) return nullptr;
  auto* transfer = new Transfer(job_, std::move(chunk), next_sequence_++, cached);
  // A device that only tries streams may soon go back, so little is cut for it meanwhile.
  const bool may_split = !keeps_order_ && routes.direct == source.routes().direct;
  transfer->link().waits_apart = join_stream(*transfer, source) && may_split;
  (waits_apart ? cached_ : transfer->link().waits_apart ? following_ : planned_).push(*transfer);
  return transfer;
}

// Returns whether the transfer now waits for the one before.
bool Feed::join_stream(Transfer& transfer, const Source& source) {
  const Chunk& chunk = transfer.chunk();
  const bool streams =
      !transfer.cached() &&
      (source.needs_order() || (chunk.route == Route::Buffered && !chunk.edge && !chunk.fetches));
  Transfer* last = std::exchange(last_in_stream_, streams ? &transfer : nullptr);
  if (!streams || last == nullptr || last->chunk().source != chunk.source ||
      chunk.wanted_begin < last->chunk().wanted_begin ||
      chunk.wanted_begin > last->chunk().wanted_end + Plan::kWidestGap) {
    return false;
  }
  last->link().successor = &transfer;
  transfer.link() = {.has_predecessor = true, .waits = true};
  return true;
}

void Feed::on_complete(Transfer& transfer) {
  if (&transfer == last_in_stream_) last_in_stream_ = nullptr;
  Transfer* successor = transfer.link().successor;
  if (successor == nullptr) return;
  successor->link().waits = false;
  if (!std::exchange(successor->link().waits_apart, false)) return;
  following_.remove(*successor);
  planned_.push_front(*successor);
}

// Makes the second half of the longest stream one of its own, if the device could start that now.
void Feed::split_longest_stream() {
  const auto may_start = [this](const Transfer& transfer) {
    const Source& source = sources_[transfer.chunk().source];
    return source.device().could_stream(source.stream_choice(), priority_);
  };
  if (following_.empty() || !may_start(*following_.front())) return;
  Transfer* longest = nullptr;
  uint64_t most_bytes = 0;
  for (Transfer* first = following_.front(); first != nullptr;) {
    Transfer* last = first;
    while (last->link().successor != nullptr && last->link().successor->link().waits_apart)
      last = last->link().successor;
    const uint64_t bytes = last->chunk().wanted_end - first->chunk().wanted_begin;
    if (last != first && bytes > most_bytes && may_start(*first)) {
      longest = first;
      most_bytes = bytes;
    }
    first = Fifo<Transfer>::after(*last);
  }
  // A part of fewer than four chunks isn't worth a seek.
  if (longest == nullptr || most_bytes < 8 * sources_[longest->chunk().source].device().limits().chunk_bytes)
    return;

  const uint64_t middle = longest->chunk().wanted_begin + most_bytes / 2;
  Transfer* end_of_first = longest;
  while (Transfer* const next = end_of_first->link().successor) {
    if (next->chunk().wanted_end > middle) {
      end_of_first->link().successor = nullptr;
      next->link() = {.successor = next->link().successor};
      following_.remove(*next);
      planned_.push(*next);
      return;
    }
    end_of_first = next;
  }
}

Task& Feed::start_prefault(Transfer& transfer, const Prefault& prefault, Priority priority) {
  if (&transfer == cached_.back()) {  // The copies that wait apart are all ready.
    cached_.remove(transfer);
    planned_.push(transfer);
  }
  return transfer.start_prefault(prefault, priority);
}

// Once every thread has copies waiting, joining them makes a cached load about 5% faster.
bool Feed::join_last_copy(const Chunk& chunk, const Limits& limits) {
  const bool mapped = chunk.route == Route::Mapped;
  if (cached_.size() < (mapped ? 1 : limits.lookahead())) return false;
  const Chunk& last = cached_.back()->chunk();
  if (last.fetches || last.pieces.size() + chunk.pieces.size() > 2 ||
      last.pieces.front().span != chunk.pieces.front().span || last.wanted_end != chunk.wanted_begin ||
      last.length + chunk.length > (mapped ? kMostJoinedMappedBytes : limits.joined_copy_bytes)) {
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
  if (planned_.empty() && source_to_cut() == nullptr) split_longest_stream();
  Transfer* first = planned_.front();
  const bool is_due = first != nullptr && first->state() == Transfer::State::Waiting && !first->link().waits;
  return is_due ? &rerouted(*first) : nullptr;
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
  Fifo<Transfer>& list = waits_apart ? cached_ : retries_;
  transfer.was_fetched() ? list.push(transfer) : list.push_front(transfer);
}

Transfer* Feed::drop_one() {
  if (Transfer* transfer = cached_.pop()) return transfer;
  if (Transfer* transfer = retries_.pop()) return transfer;
  for (Fifo<Transfer>* list : {&planned_, &following_}) {
    if (!list->empty() && list->front()->state() == Transfer::State::Waiting) return list->pop();
  }
  return nullptr;
}

}  // namespace weightlift::detail
