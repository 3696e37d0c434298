#include "api/runtime.h"

#include <bit>

#include "api/small_load.h"
#include "base/thread.h"
#include "base/thread_pool.h"
#include "schedule/delivery.h"
#include "schedule/fallback.h"

namespace weightlift::detail {

Runtime::Runtime(Queue queue, const Settings& settings, std::shared_ptr<HostMemory> staging_memory)
    : queue_(queue), settings_(settings), staging_memory_(std::move(staging_memory)) {
  staging_memory_->hide_from_children();
}

Result<std::unique_ptr<Runtime>> Runtime::start(Queue queue, const Settings& settings) {
  // Aligned for every block size that divides a chunk.
  const uint64_t alignment = uint64_t{1} << std::countr_zero(settings.chunk_bytes);
  auto staging_memory = HostMemory::allocate(settings.staging_bytes, alignment);
  if (!staging_memory) return staging_memory.error();
  auto runtime = std::make_unique<Runtime>(queue, settings, std::move(*staging_memory));

  pthread_t thread{};
  if (const int error = start_thread<&Runtime::run>(thread, *runtime)) return cannot_start_thread(error);
  runtime->thread_ = thread;
  {
    std::unique_lock lock(runtime->set_up_mutex_);
    while (!runtime->set_up_) runtime->set_up_ended_.wait(lock);
    if (!*runtime->set_up_) return runtime->set_up_->error();
  }
  return runtime;
}

Runtime::~Runtime() {
  gate_.close();
  stopping_.store(true);
  doorbell_->ring();
  if (thread_) pthread_join(*thread_, nullptr);
}

Result<std::unique_ptr<Job>> Runtime::submit(const std::vector<Read>& reads, const LoadOptions& options) {
  if (in_child()) return forked();
  Result<std::unique_ptr<Job>> created = Job::create(reads, options, settings_);
  if (!created) return created;
  Job& job = **created;
  if (!ring_set_up_) job.report.fallbacks.push_back(why_no_ring());

  job.doorbells.front() = doorbell_;
  if (auto entered = gate_.enter(job); !entered) return entered.error();
  return created;
}

std::optional<Report> Runtime::try_small_load(const File& file, const Destination& destination,
                                              const LoadOptions& options) const {
  if (queue_ == Queue::Uring || in_child() || !Job::check(options)) return {};
  std::optional<Report> report = detail::try_small_load(file, destination, options);
  if (report && queue_ == Queue::Auto && ring_set_up_) report->queue = Queue::Uring;
  if (report && !ring_set_up_) report->fallbacks.push_back(why_no_ring());
  return report;
}

std::string Runtime::why_no_ring() const {
  return fmt::format(FMT_COMPILE("Used the pread pool, because {}."), ring_set_up_.error().message());
}

void Runtime::run() {
  // Only set-up can fail: once it serves, the scheduler deals with its own allocations.
  Result<void> outcome = without_throwing([this] { return set_up_and_serve(); });
  if (!outcome) announce(std::move(outcome));
}

Result<void> Runtime::set_up_and_serve() {
  std::unique_ptr<ReadQueue> ring;
  if (queue_ != Queue::Pool) {
    auto made = make_uring_queue(settings_.depth, *doorbell_);
    if (made) {
      ring = std::move(*made);
    } else if (queue_ == Queue::Auto) {
      ring_set_up_ = made.error();
    } else {
      return make_error(made.error().code(), made.error().system_errno(),
                        FMT_COMPILE("{}; or use the auto or pool queue"), made.error().message());
    }
  }
  const auto pool = queue_ != Queue::Uring ? make_pool_queue(settings_.threads, *doorbell_) : nullptr;
  StagingRing staging(staging_memory_->data(), settings_.staging_bytes, settings_.chunk_bytes);
  // Apart, so that a sink or a sync that blocks can't hold up the other kinds of work.
  const auto work = [this](Chore& chore) { perform(chore, mailbox_); };
  ThreadPool<Chore> copiers(settings_.cores, work);
  ThreadPool<Chore> callers(settings_.threads, work);
  ThreadPool<Chore> waiters(settings_.threads, work);
  const auto send = [&](Chore& chore) {
    if (chore.waits_for_device()) return waiters.post(chore);
    const bool calls_out = &chore == &chore.job->chore && chore.job->has_callbacks();
    (calls_out ? callers : copiers).post(chore);
  };
  Scheduler scheduler({.ring = ring.get(),
                       .pool = pool.get(),
                       .mailbox = mailbox_,
                       .send_to_helper = send,
                       .staging = staging,
                       .settings = settings_});
  announce({});
  serve(scheduler, ring.get());
  return {};
}

void Runtime::serve(Scheduler& scheduler, const ReadQueue* ring) {
  Clock::time_point pause_ends;
  while (true) {
    const bool stopping = stopping_.load();
    if (stopping) scheduler.shut_down();
    if (!scheduler.has_paused() || Clock::now() >= pause_ends) {
      scheduler.resume_paused();
      pause_ends = Clock::now() + kPause;
    }
    scheduler.step();
    if (stopping && scheduler.idle()) return;
    doorbell_->wait(ring != nullptr ? ring->completion_fd() : -1,
                    scheduler.has_paused() ? std::optional(kPause) : std::nullopt);
  }
}

void Runtime::announce(Result<void> outcome) {
  const std::lock_guard lock(set_up_mutex_);
  set_up_ = std::move(outcome);
  set_up_ended_.notify_one();
}

}  // namespace weightlift::detail
