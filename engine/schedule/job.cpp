#include "schedule/job.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <utility>

#include "schedule/cache_filling.h"

namespace weightlift::detail {
namespace {

// So few bytes are copied sooner than a helper can be woken.
constexpr uint64_t kLargestCopyOnTheSpot = 32 << 10;

}  // namespace

Result<void> Job::check(const LoadOptions& options) {
  const auto within = [](auto value, auto first, auto last) { return first <= value && value <= last; };
  if (!within(options.cache, Cache::Auto, Cache::Keep) ||
      !within(options.priority, Priority::Low, Priority::High) ||
      !within(options.order, Order::File, Order::Given)) {
    return Error(ErrorCode::InvalidArgument,
                 "the cache policy, priority or order is unknown: use a named value");
  }
  if (options.observer != nullptr && options.order != Order::File) {
    return Error(ErrorCode::InvalidArgument, "an observer sees bytes in file order: use Order::File with it");
  }
  return {};
}

Result<std::unique_ptr<Job>> Job::submit(const std::vector<Read>& reads, const LoadOptions& options,
                                         const JobServices& services) {
  Outcome outcome(services.platform);
  if (auto checked = check(options); !checked) return checked.error();
  Result<Batch> batch = Batch::from(reads, options);
  if (!batch) return batch.error();
  if (auto checked = check_mapped_reads(reads, options, services.platform); !checked) return checked.error();
  Result<ForkGuard> fork_guard = ForkGuard::from(reads, *batch);
  if (!fork_guard) return fork_guard.error();

  std::unique_ptr<Job> job(
      new Job(reads, std::move(*batch), std::move(*fork_guard), options, std::move(outcome), services));
  if (auto ready = job->set_up(); !ready) return ready.error();
  services.events.post(job->submitted_);
  return job;
}

Job::Job(const std::vector<Read>& reads, Batch batch, ForkGuard fork_guard, LoadOptions options,
         Outcome outcome, const JobServices& services)
    : services_(services),
      options_(std::move(options)),
      batch_(std::move(batch)),
      outcome_(std::move(outcome)),
      status_(reads, batch_, services.events, {Event::Kind::CancelRequested, *this}),
      fork_guard_(std::move(fork_guard)),
      arrivals_(batch_),
      dma_bufs_(batch_),
      sinks_(batch_, options_.observer, services.events, outcome_.ledger()),
      loan_(services.lent) {
  change_.job = this;
  outcome_.ledger().open(batch_, options_.tracer);
}

Result<void> Job::set_up() {
  sources_.reserve(batch_.files.size());
  for (size_t index = 0; index < batch_.files.size(); ++index)
    sources_.emplace_back(batch_, index, options_, services_.limits.chunk_bytes, outcome_);
  choose_queues();
  note_risks_of_filling(batch_, sources_, services_.platform, outcome_);
  if (outcome_.failed()) return outcome_.result();

  Result<std::vector<DmaBufName>> dma_bufs = dma_bufs_.identify();
  if (!dma_bufs) return dma_bufs.error();
  ticket_.emplace(*this, options_.wait_for, std::move(*dma_bufs));
  reader_.emplace(Reader::Parts{*this, batch_, options_, sources_, loan_, outcome_, services_.copiers,
                                services_.platform.has_pools()});
  // A probe holds a mapping, and a process may have only so many. So a job that may wait for long opens its
  // probes afterwards.
  if (options_.wait_for.empty()) {
    for (Source& source : sources_) source.open_probe(services_.platform);
  }
  return {};
}

void Job::choose_queues() {
  if (!services_.has_ring) {
    for (Source& source : sources_) source.leave_ring();
    outcome_.uses_pool();
    if (!services_.why_no_ring.empty()) outcome_.note(FMT_COMPILE("{}"), services_.why_no_ring);
  } else if (services_.platform.has_pools()) {
    for (Source& source : sources_) {
      if (source.fills_cache()) {  // That takes page faults, which only a thread can have.
        source.leave_ring();
        outcome_.uses_pool();
        continue;
      }
      // On the ring, the scheduler's own thread would have to open a parked file, and might stall.
      if (!source.file().storage.is_fuse && !source.file().is_parked()) continue;
      source.leave_ring();
      if (!outcome_.uses_pool()) continue;
      outcome_.note(FMT_COMPILE("Used the pread pool, because '{}' {}."), source.file().name,
                    source.file().storage.is_fuse ? "is on FUSE, where io_uring may retry without end"
                                                  : "was closed to save descriptors: raise ulimit -n");
    }
  }
}

// The only way in which the state changes.
void Job::enter(State state) {
  assert(static_cast<int>(state) == static_cast<int>(state_) + 1 ||
         (outcome_.failed() && state_ < State::Reading && state == State::Releasing));
  assert(task_ == nullptr);
  state_ = state;
  next_source_ = 0;
}

void Job::on_event(const Event& event) {
  assert(state_ != State::Ended);
  switch (event.kind) {
    case Event::Kind::Submitted:
      enter(State::Gated);
      return services_.gate.enter(*ticket_);
    case Event::Kind::CancelRequested:
      return cancel(cancelled());
    case Event::Kind::JobTaskDone:
      return on_task_done();
    case Event::Kind::TransferReturned:
      return on_transfer_returned(*event.transfer);
  }
}

void Job::on_shutdown() {
  status_.cancel();  // Its helpers look at the status.
  cancel({ErrorCode::Cancelled, "the load was cancelled, because its engine was destroyed", ECANCELED});
}

void Job::cancel(const Error& error) {
  const bool too_late = state_ > State::Reading || (state_ == State::Reading && reader_->done());
  if (too_late) return;
  outcome_.fail(error);
  if (state_ == State::Gated) services_.gate.leave(*ticket_);

  // Its task may be waiting for a thread, behind others that never end. A sync that ends CPU access must run.
  const bool runs_callbacks = state_ == State::Reading && task_helpers_ == &services_.callback_threads;
  if (task_ == nullptr || (state_ == State::Reading && !runs_callbacks) || !task_helpers_->withdraw(*task_))
    return;
  if (runs_callbacks) task_->run();  // After a cancel it calls nobody, and only hands its transfers back.
  task_ = nullptr;
}

void Job::on_admitted() {
  enter(State::Preparing);
  outcome_.fail_unless(ticket_->verdict());
  if (!outcome_.failed()) outcome_.fail_unless(without_throwing([this] { return attach_to_devices(); }));
  if (!outcome_.failed()) fork_guard_.hide_all();
}

Result<void> Job::attach_to_devices() {
  for (Source& source : sources_)
    source.attach(services_.devices.find(source.file().device), services_.platform);
  return {};
}

void Job::advance() {
  while (task_ == nullptr && step()) {
  }
  if (state_ == State::Reading && task_ != nullptr) step_reading();
  arrivals_.publish(fork_guard_, status_);
}

bool Job::step() {
  if (outcome_.failed() && state_ < State::Reading) enter(State::Releasing);
  switch (state_) {
    case State::New:
    case State::Gated:
    case State::Ended:
      return false;
    case State::Preparing:
      for (; next_source_ < sources_.size(); ++next_source_) {
        Source& source = sources_[next_source_];
        if (send(source.prepare(services_.platform, status_.cancel_flag()), source.device().helpers()))
          return true;
      }
      enter(State::Acquiring);
      return true;
    case State::Acquiring:
      if (send(dma_bufs_.start_next(), services_.sync_threads)) return true;
      enter(State::Beginning);
      if (!send(sinks_.begin(services_.limits.staging_bytes), services_.callback_threads))
        enter(State::Reading);
      return true;
    case State::Beginning:
      enter(State::Reading);
      return true;
    case State::Reading:
      return step_reading();
    case State::Releasing:
      if (!send(dma_bufs_.end_next_unfilled(), services_.sync_threads)) enter(State::Tidying);
      return true;
    case State::Tidying:
      for (; next_source_ < sources_.size(); ++next_source_) {
        Source& source = sources_[next_source_];
        if (Task* task = source.tidy()) return send(task, source.device().helpers());
      }
      enter(State::Finishing);
      loan_.end();
      send(sinks_.finish(!outcome_.failed()), services_.callback_threads);
      return true;
    case State::Finishing:
      enter(State::Ended);
      return false;
  }
  return false;
}

// Unlike the other states, this one has work to do while a task is out.
bool Job::step_reading() {
  reader_->line_up();
  if (outcome_.failed()) drop_deliveries();
  if (task_ != nullptr || send(dma_bufs_.end_next_filled(), services_.sync_threads) ||
      send(sinks_.run_callbacks(status_.cancel_flag()), services_.callback_threads) || !reader_->done()) {
    return false;
  }
  enter(State::Releasing);
  return true;
}

// Drops the transfers that have been read, and that no helper has begun to deliver.
void Job::drop_deliveries() {
  while (Transfer* transfer = sinks_.drop_one()) reader_->retire(*transfer);
  for (Transfer* following = copying_.front(); following != nullptr;) {
    Transfer& transfer = *std::exchange(following, Fifo<Transfer>::after(*following));
    if (!services_.copiers.withdraw(transfer.task())) continue;
    copying_.remove(transfer);
    reader_->retire(transfer);
  }
}

// Returns whether there was a task.
bool Job::send(Task* task, Helpers& helpers) {
  assert(task_ == nullptr);
  if (task == nullptr) return false;
  task->priority = options_.priority;
  task->done = {Event::Kind::JobTaskDone, *this};
  task_ = task;
  task_helpers_ = &helpers;
  if (const std::optional<Work> work = work_of_task()) task_since_ = outcome_.ledger().begin(*work);
  helpers.post(*task);
  return true;
}

// What the task that is out counts as. A sync counts as waiting, and each chunk's callbacks count apart.
std::optional<Work> Job::work_of_task() const {
  if (state_ == State::Preparing || state_ == State::Tidying) return Work::Storage;
  if (state_ == State::Beginning || state_ == State::Finishing) return Work::Sink;
  return std::nullopt;
}

void Job::on_task_done() {
  if (const std::optional<Work> work = work_of_task()) outcome_.ledger().end(*work, task_since_, nullptr);
  outcome_.fail_unless(std::exchange(task_, nullptr)->outcome);
  if (task_helpers_ == &services_.sync_threads) {
    arrivals_.complete(dma_bufs_.sync_done());
  } else if (state_ == State::Preparing) {
    sources_[next_source_].prepared();
  } else if (state_ == State::Beginning && !outcome_.failed() && sinks_.lent().data != nullptr) {
    outcome_.fail_unless(without_throwing([this]() -> Result<void> {
      loan_.accept(sinks_.lent(), services_.limits.chunk_bytes, outcome_);
      return {};
    }));
  }
}

bool Job::take_turn(Need need) {
  assert(state_ == State::Reading);
  reader_->take_turn(need);
  return outcome_.failed();
}

void Job::on_read(Transfer& transfer) {
  assert(state_ == State::Reading);
  if (!reader_->on_read(transfer)) return;
  uint64_t to_copy = 0;
  // A fault in a device's memory may block. For ordinary memory, the ring takes faults on this thread anyway.
  bool may_copy_here = transfer.on_ring();
  for (const Piece& piece : transfer.chunk().pieces) {
    const Span& span = batch_.spans[piece.span];
    to_copy += span.memory != nullptr ? piece.end - piece.begin : 0;
    may_copy_here &= span.memory_kind != MemoryKind::Unpinnable;
  }
  if (transfer.chunk().address == nullptr && to_copy > 0) {
    outcome_.ledger().begin(Work::Copy, transfer);
    if (!may_copy_here || to_copy > kLargestCopyOnTheSpot) {
      copying_.push(transfer);
      return services_.copiers.post(transfer.start_copy(batch_, options_.priority));
    }
    copy_to_memory({&batch_, &transfer.chunk(), transfer.slot().data});
    outcome_.ledger().end(Work::Copy, transfer);
  }
  on_in_memory(transfer);
}

void Job::on_transfer_returned(Transfer& transfer) {
  assert(state_ == State::Reading);
  if (transfer.state() == Transfer::State::Prefaulting) return reader_->on_prefaulted(transfer);
  if (transfer.state() == Transfer::State::Copying) {
    copying_.remove(transfer);
    outcome_.ledger().end(Work::Copy, transfer);
    return on_in_memory(transfer);
  }
  assert(transfer.state() == Transfer::State::InCallbacks);
  outcome_.ledger().end(Work::Sink, transfer);
  outcome_.fail_unless(transfer.handover_outcome());
  if (transfer.handover_outcome()) credit(transfer, /*sinks=*/true);
  reader_->retire(transfer);
}

// The transfer's pieces that are bound for memory have arrived.
void Job::on_in_memory(Transfer& transfer) {
  credit(transfer, /*sinks=*/false);
  if (transfer.chunk().address == nullptr && sinks_.has_callbacks()) {
    sinks_.add(transfer);
  } else {
    reader_->retire(transfer);
  }
}

// Counts the transfer's pieces that are bound for sinks, or those bound for memory, as delivered.
void Job::credit(const Transfer& transfer, bool sinks) {
  for (const Piece& piece : transfer.chunk().pieces) {
    const Span& span = batch_.spans[piece.span];
    if ((span.sink != nullptr) != sinks) continue;
    outcome_.ledger().delivered(transfer.chunk(), piece, sources_[span.source].routes());
    arrivals_.add(piece);
    if (span.dma_buf) dma_bufs_.add_bytes(*span.dma_buf, piece.end - piece.begin);
  }
}

void Job::end() {
  assert(state_ == State::Ended && (outcome_.failed() || reader_->done()));
  services_.gate.leave(*ticket_);
  fork_guard_.show_the_rest();
  const auto most_bytes =
      std::max_element(batch_.files.begin(), batch_.files.end(),
                       [](const BatchFile& a, const BatchFile& b) { return a.bytes < b.bytes; });
  if (outcome_.failed() || most_bytes == batch_.files.end())
    return status_.end(outcome_.conclude(nullptr, nullptr));
  const Source& source = sources_[static_cast<size_t>(most_bytes - batch_.files.begin())];
  status_.end(outcome_.conclude(&source.file().storage, &source.device().tuner()));
}

}  // namespace weightlift::detail
