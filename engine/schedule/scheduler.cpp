#include "schedule/scheduler.h"

#include <algorithm>
#include <cerrno>

#include "memory/host_memory.h"
#include "schedule/fallback.h"
#include "schedule/lifecycle.h"
#include "schedule/lookahead.h"

namespace weightlift::detail {
namespace {

BusyClock& clock_for(Transfer& transfer) {
  return transfer.chunk.edge ? transfer.job->tail_clock : transfer.job->block_clock;
}

// Has a transfer read again. It goes to the front: if it has lost its slot, it must get another before
// any later chunk does.
void requeue(Transfer& transfer) {
  (transfer.is_plain_copy() ? transfer.job->set_aside : transfer.job->unread).push_front(transfer);
}

// Keeps a chunk off a route that was refused after it was cut. On a new route it starts over.
void reroute(Transfer& transfer) {
  Job& job = *transfer.job;
  refresh_routes(job, transfer.chunk.source);
  const Route before = transfer.chunk.route;
  job.plan.route(transfer.chunk, job.routes[transfer.chunk.source]);
  if (transfer.chunk.route != before) transfer.done = transfer.secured = transfer.attempts = 0;
}

bool find_memory(Transfer& transfer) {
  if (transfer.chunk.address != nullptr || transfer.slot != nullptr) return true;
  if (transfer.job->staged_in_flight >= transfer.job->settings.staged_bytes_in_flight) return false;
  transfer.slot = transfer.job->slots->take(transfer.chunk.route != Route::Buffered);
  return transfer.slot != nullptr;
}

}  // namespace

void Scheduler::step() {
  for (Fifo<Chore> chores = parts_.mailbox.take(); !chores.empty();) on_chore(*chores.pop());
  for (ReadQueue* queue : {parts_.ring, parts_.pool}) {
    if (queue == nullptr) continue;
    for (Fifo<Request> reads = queue->reap(); !reads.empty();) on_read(static_cast<Transfer&>(*reads.pop()));
  }
  start_reads();
  while (tend_jobs()) start_reads();
  for (ReadQueue* queue : {parts_.ring, parts_.pool}) {
    if (queue != nullptr) queue->flush();
  }
}

void Scheduler::resume_paused() {
  while (Transfer* transfer = paused_.pop()) {
    leave_flight(*transfer);
    requeue(*transfer);
  }
}

bool Scheduler::idle() const {
  return std::all_of(tiers_.begin(), tiers_.end(), [](const Tier& tier) { return tier.jobs.empty(); });
}

Scheduler::Tier& Scheduler::tier_of(const Job& job) {
  return tiers_[static_cast<size_t>(static_cast<int>(Priority::High) -
                                    static_cast<int>(job.options.priority))];
}

void Scheduler::on_chore(Chore& chore) {
  Job& job = *chore.job;
  if (!chore.outcome) job.fail(chore.outcome.error());
  if (&chore == &job.chore) job.chore_out = false;
  switch (chore.kind) {
    case Chore::Kind::Admit:
      admit(job);
      return send(prepare(job, chore.kind));
    case Chore::Kind::Check:
    case Chore::Kind::Open:
      return send(prepare(job, chore.kind));
    case Chore::Kind::Begin:
      if (auto used = without_throwing([&] { return take_loan(job); }); !used) job.fail(used.error());
      return send(prepare(job, chore.kind));
    case Chore::Kind::Prefault:
      chore.transfer->faulting = false;
      --tier_of(job).prefaults;
      return;
    case Chore::Kind::Copy:
      return on_bytes_in_memory(*chore.transfer);
    case Chore::Kind::Show:
      return;
    case Chore::Kind::Written:
      return on_written(*chore.transfer);
    case Chore::Kind::Close:
      if (chore.outcome && chore.bracket->missing == 0) job.status->complete(*chore.bracket);
      return;
    case Chore::Kind::Finish:
      job.phase = Job::Phase::Finished;
      return;
  }
}

void Scheduler::admit(Job& job) {
  tier_of(job).jobs.push(job);
  choose_queue(job, parts_.ring != nullptr, parts_.pool != nullptr);
  job.slots.emplace(parts_.staging, job.has_callbacks());
  for (const auto& memory : job.batch.memories) memory->hide_from_children();
}

Result<void> Scheduler::take_loan(Job& job) const {
  if (job.lender == nullptr) return {};
  const auto has_it = [&](const Job& other) {
    return other.phase == Job::Phase::Reading && other.slots->borrows_any_of(job.loan);
  };
  if (std::any_of(tiers_.begin(), tiers_.end(), [&](const Tier& tier) { return tier.jobs.any_of(has_it); })) {
    job.note(FMT_COMPILE(
                 "Staged through the engine's memory, because the sink's {} bytes are lent to another load."),
             job.loan.size);
  } else if (!job.slots->borrow(job.loan, job.settings.chunk_bytes)) {
    job.note(
        FMT_COMPILE(
            "Staged through the engine's memory, because the sink's {} bytes hold no aligned chunk of {}."),
        job.loan.size, job.settings.chunk_bytes);
  }
  return {};
}

void Scheduler::on_read(Transfer& transfer) {
  Job& job = *transfer.job;
  clock_for(transfer).stop();
  // A broken ring gives back what it never started. That says nothing about the file.
  const bool unstarted = transfer.on_ring && transfer.result == -ECANCELED && parts_.ring->failure() != 0;
  const Verdict verdict =
      job.failed() || unstarted ? Verdict::Again : judge(transfer, parts_.pool != nullptr);
  if (verdict == Verdict::Later) return paused_.push(transfer);  // It keeps its place in the depth.
  leave_flight(transfer);
  if (verdict == Verdict::Again) return requeue(transfer);

  const auto& pieces = transfer.chunk.pieces;
  const auto to_memory = [&](const Piece& piece) { return job.batch.spans[piece.span].memory != nullptr; };
  if (transfer.chunk.address == nullptr && std::any_of(pieces.begin(), pieces.end(), to_memory)) {
    transfer.chore.kind = Chore::Kind::Copy;
    send(&transfer.chore);
  } else {
    on_bytes_in_memory(transfer);
  }
}

// Within a priority the jobs take turns, a chunk each, until none can go on.
void Scheduler::start_reads() {
  for (Tier& tier : tiers_) {
    for (size_t stuck = 0; stuck < tier.jobs.size() && (has_room_on_drive() || has_room_for_copy());) {
      Job& job = *tier.jobs.pop();
      tier.jobs.push(job);
      stuck = start_read(job) ? 0 : stuck + 1;
    }
    if (tier.prefaults > 0)
      return;  // Its reads are moments away, and must not find the drive's queue refilled.
  }
}

bool Scheduler::start_read(Job& job) {
  if (job.phase != Job::Phase::Reading || job.failed() || job.cancel_requested.load() || shutting_down_) {
    return false;
  }
  Tier& tier = tier_of(job);
  const auto prefault = [this, &tier](Transfer& transfer) {
    ++tier.prefaults;
    transfer.faulting = true;
    transfer.chore.kind = Chore::Kind::Prefault;
    send(&transfer.chore);
  };
  const Result<void> cut = without_throwing([&]() -> Result<void> {
    cut_ahead(job, prefault_window(parts_.settings) - tier.prefaults, prefault);
    return {};
  });
  if (!cut) job.fail(cut.error());
  if (job.report.queue == Queue::Uring && parts_.ring->failure() != 0) {
    leave_ring(job, parts_.ring->failure(), parts_.pool != nullptr);
  }
  if (job.failed()) return false;
  // Copies come first, since they never fill the depth; unless that is 1, and then the earlier chunk does.
  const bool can_copy = !job.set_aside.empty() && has_room_for_copy();
  const bool drive_first = !can_copy || (parts_.settings.depth == 1 && !job.upcoming.empty() &&
                                         job.upcoming.front()->sequence < job.set_aside.front()->sequence);
  if (drive_first && has_room_on_drive() && start_from_drive(job)) return true;
  if (job.failed() || !can_copy) return false;
  submit(*job.set_aside.pop());
  return true;
}

bool Scheduler::start_from_drive(Job& job) {
  if (job.unread.empty()) {
    if (job.upcoming.empty() || job.upcoming.front()->faulting) return false;
    job.unread.push(*job.upcoming.pop());
  }
  // A chunk that waits for a slot must not block one that holds a slot and only needs reading again.
  for (size_t left = job.unread.size(); left > 0; --left) {
    Transfer& transfer = *job.unread.pop();
    reroute(transfer);
    if (!job.failed() && find_memory(transfer)) {
      submit(transfer);
      return true;
    }
    job.unread.push(transfer);
  }
  return false;
}

// The depth bounds both kinds together, but copies never take more than half of it.
bool Scheduler::has_room_on_drive() const {
  return reads_in_flight_ < parts_.settings.depth && bytes_in_flight_ < parts_.settings.bytes_in_flight;
}

// Several for each core, so that a thread finds its next chunk waiting.
bool Scheduler::has_room_for_copy() const {
  const Settings& settings = parts_.settings;
  return reads_in_flight_ < settings.depth &&
         copies_in_flight_ < std::min(4 * settings.cores, (settings.depth + 1) / 2);
}

void Scheduler::submit(Transfer& transfer) {
  const Chunk& chunk = transfer.chunk;
  const Descriptors& descriptors = transfer.job->descriptors[chunk.source];
  transfer.direct = chunk.route != Route::Buffered;
  transfer.fd = transfer.direct ? descriptors.direct : descriptors.buffered;
  transfer.blocks_to_start = transfer.job->batch.files[chunk.source]->is_fuse;
  transfer.offset = chunk.offset + transfer.done;
  transfer.address = (chunk.address != nullptr ? chunk.address : transfer.slot) + transfer.done;
  transfer.length = static_cast<uint32_t>(chunk.length - transfer.done);
  transfer.on_ring = transfer.job->report.queue == Queue::Uring;
  ++reads_in_flight_;
  if (chunk.route == Route::Staged) transfer.job->staged_in_flight += transfer.length;
  if (transfer.is_plain_copy()) {
    ++copies_in_flight_;
  } else {
    bytes_in_flight_ += transfer.length;
  }
  clock_for(transfer).start();
  (transfer.on_ring ? parts_.ring : parts_.pool)->submit(transfer);
}

void Scheduler::leave_flight(const Transfer& transfer) {
  --reads_in_flight_;
  if (transfer.chunk.route == Route::Staged) transfer.job->staged_in_flight -= transfer.length;
  if (transfer.is_plain_copy()) {
    --copies_in_flight_;
  } else {
    bytes_in_flight_ -= transfer.length;
  }
}

// Returns whether that freed a slot, which another job may be waiting for.
bool Scheduler::tend_jobs() {
  bool freed_slots = false;
  for (Tier& tier : tiers_) {
    Fifo<Job>& jobs = tier.jobs;
    for (size_t left = jobs.size(); left > 0; --left) {
      Job& job = *jobs.pop();
      const size_t slots_before = job.slots->held();
      if (job.phase == Job::Phase::Reading) send(tend(job, shutting_down_));
      if (shutting_down_) job.cancel_requested.store(true);  // Which its helpers heed.
      freed_slots |= job.slots->held() < slots_before;
      if (job.phase == Job::Phase::Finished) {
        end(job);
      } else {
        jobs.push(job);
      }
    }
  }
  return freed_slots;
}

void Scheduler::send(Chore* chore) const {
  if (chore != nullptr) parts_.send_to_helper(*chore);
}

}  // namespace weightlift::detail
