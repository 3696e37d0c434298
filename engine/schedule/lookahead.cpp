#include "schedule/lookahead.h"

#include "memory/host_memory.h"

namespace weightlift::detail {
namespace {

// Fewer bytes fault faster than a helper can be woken.
constexpr uint64_t kShortestPrefault = 256 << 10;
// About a megabyte of bookkeeping, which by default looks 8 GiB ahead.
constexpr size_t kMostSetAside = 4096;
// Each chunk that starts brings another call, so this is enough to race ahead, and never a long pause.
constexpr int kMostCutsAtOnce = 16;

std::unique_ptr<Transfer> cut_chunk(Job& job) {
  auto transfer = std::make_unique<Transfer>();
  transfer->job = transfer->chore.job = &job;
  transfer->chore.transfer = transfer.get();
  transfer->sequence = job.next_sequence++;

  Chunk& chunk = transfer->chunk = job.plan.next(job.routes[job.plan.next_source()]);
  transfer->cached = !chunk.edge && job.is_cached(chunk.source, chunk.wanted_begin, chunk.wanted_end);
  if (transfer->cached) {
    chunk.route = Route::Buffered;
    job.plan.route(chunk, job.routes[chunk.source]);
  }
  return transfer;
}

// Once every thread has copies waiting, larger ones are a twentieth faster.
bool join_last_copy(Job& job, const Chunk& next) {
  if (job.set_aside.size() < prefault_window(job.settings)) return false;
  Chunk& last = job.set_aside.back()->chunk;
  Piece& piece = last.pieces.front();
  if (piece.span != next.pieces.front().span || last.wanted_end != next.wanted_begin ||
      last.length + next.length > job.settings.joined_copy_bytes) {
    return false;
  }
  piece.end = next.pieces.front().end;
  last.wanted_end = next.wanted_end;
  last.length += next.length;
  return true;
}

}  // namespace

void cut_ahead(Job& job, size_t most_prefaults, const std::function<void(Transfer&)>& prefault) {
  for (int cuts = 0; cuts < kMostCutsAtOnce && most_prefaults > 0 && !job.plan.done(); ++cuts) {
    if (job.upcoming.size() >= prefault_window(job.settings) || job.set_aside.size() >= kMostSetAside) return;
    std::unique_ptr<Transfer> cut = cut_chunk(job);
    if (cut->is_plain_copy() && join_last_copy(job, cut->chunk)) continue;
    Transfer& transfer = *cut.release();  // It lives until the scheduler retires it.
    ++job.transfers;
    (transfer.is_plain_copy() ? job.set_aside : job.upcoming).push(transfer);
    // Only Cache::Auto calls mincore, which some sandboxes kill for.
    const Chunk& chunk = transfer.chunk;
    if (chunk.route == Route::InPlace && chunk.length >= kShortestPrefault &&
        (job.options.cache != Cache::Auto || !is_resident(chunk.address + chunk.length / 2))) {
      --most_prefaults;
      prefault(transfer);
    }
  }
}

}  // namespace weightlift::detail
