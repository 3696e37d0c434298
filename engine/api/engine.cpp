#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include <weightlift/engine.h>

#include "api/settings.h"
#include "api/small_load.h"
#include "api/system_platform.h"
#include "base/access.h"
#include "common/thread.h"
#include "schedule/scheduler.h"

namespace weightlift {
namespace detail {

// What an Engine points to: the thread that runs the scheduler.
//
// That thread makes, uses and closes the ring. The kernel ties a ring's reads to the thread that submitted
// them, and fails buffered ones when it exits, so no caller's thread may ever be that one.
class Runtime {
 public:
  Runtime(Queue queue, const Limits& limits) : queue_(queue), limits_(limits) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  ~Runtime() {
    stopping_.store(true);
    doorbell_.ring();
    if (thread_) pthread_join(*thread_, nullptr);
  }

  // Starts the thread, and waits until it has set the scheduler up.
  Result<void> start() {
    pthread_t thread{};
    if (const int error = start_thread<&Runtime::run>(thread, *this)) return cannot_start_thread(error);
    thread_ = thread;
    while (!has_set_up_.wait(-1, std::nullopt)) {
    }
    return set_up_;
  }

  static const char* thread_name() { return "weightlift-loop"; }
  const Scheduler& scheduler() const { return *scheduler_; }

  std::optional<Report> try_small_load(const File& file, const Destination& destination,
                                       const LoadOptions& options) const {
    if (queue_ == Queue::Uring || in_child() || !Job::check(options)) return {};
    std::optional<Report> report = load_on_this_thread(file, destination, options, limits_);
    if (report && !scheduler_->why_no_ring().empty()) report->fallbacks.push_back(scheduler_->why_no_ring());
    return report;
  }

  // A forked child has none of the threads, and its locks may be held for good.
  bool in_child() const { return getpid() != owner_; }

 private:
  void run() {
    // Only set-up can throw: once it serves, the scheduler deals with its own allocations.
    const Result<void> ready = without_throwing([this] { return set_up(); });
    set_up_ = ready;
    has_set_up_.ring();
    if (ready) serve();
    scheduler_.reset();
    platform_.reset();
  }

  Result<void> set_up() {
    std::unique_ptr<ReadQueue> ring;
    std::string why_no_ring;
    if (queue_ != Queue::Pool) {
      auto made = make_uring_queue(limits_.depth, doorbell_);
      if (made) {
        ring = std::move(*made);
      } else if (queue_ == Queue::Auto) {
        why_no_ring = fill_in("Used the pread pool, because {}.", {made.error().message()});
      } else {
        return make_error(made.error().code(), made.error().system_errno(),
                          FMT_COMPILE("{}; or use the auto or pool queue"), made.error().message());
      }
    }
    platform_.emplace(std::move(ring), queue_ != Queue::Uring, doorbell_);
    auto staging = platform_->make_staging(limits_.staging_bytes, limits_.chunk_bytes);
    if (!staging) return staging.error();
    scheduler_.emplace(limits_, *platform_, doorbell_, std::move(*staging), std::move(why_no_ring));
    return {};
  }

  void serve() {
    for (; !stopping_.load(); scheduler_->wait()) scheduler_->step();
    scheduler_->shut_down();
    for (scheduler_->step(); scheduler_->has_jobs(); scheduler_->step()) scheduler_->wait();
  }

  pid_t owner_ = getpid();
  Queue queue_;
  Limits limits_;
  Doorbell doorbell_;
  std::optional<SystemPlatform> platform_;
  std::optional<Scheduler> scheduler_;
  Result<void> set_up_;
  Doorbell has_set_up_;
  std::optional<pthread_t> thread_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace detail

using detail::without_throwing;

Engine::Engine(std::unique_ptr<detail::Runtime> runtime) noexcept : runtime_(std::move(runtime)) {}

Engine::Engine(Engine&&) noexcept = default;

Engine& Engine::operator=(Engine&& other) noexcept {
  const Engine previous(std::exchange(runtime_, std::move(other.runtime_)));
  return *this;
}

Engine::~Engine() {
  if (runtime_ && runtime_->in_child()) {
    [[maybe_unused]] const detail::Runtime* abandoned = runtime_.release();
  }
}

Result<Engine> Engine::create(const Options& options) noexcept {
  const Result<detail::Limits> limits = detail::limits_for(options, detail::usable_cores());
  if (!limits) return limits.error();
  return without_throwing([&]() -> Result<Engine> {
    auto runtime = std::make_unique<detail::Runtime>(options.queue, *limits);
    if (auto started = runtime->start(); !started) return started.error();
    return Engine(std::move(runtime));
  });
}

Result<Load> Engine::submit(const std::vector<Read>& reads, const LoadOptions& options) noexcept {
  if (runtime_->in_child()) return detail::forked();
  auto job = without_throwing([&] { return runtime_->scheduler().submit(reads, options); });
  if (!job) return job.error();
  return detail::Access::make<Load>(std::move(*job));
}

Result<Report> Engine::load(const File& file, const Destination& destination,
                            const LoadOptions& options) noexcept {
  return without_throwing([&]() -> Result<Report> {
    if (auto report = runtime_->try_small_load(file, destination, options)) return std::move(*report);
    const Result<Load> load = submit({Read{file, 0, file.size(), destination}}, options);
    if (!load) return load.error();
    return load->wait();
  });
}

Result<Loaded> Engine::load(const File& file, const LoadOptions& options) noexcept {
  Result<Buffer> buffer = Buffer::allocate_for(file);
  if (!buffer) return buffer.error();
  Result<Report> report = load(file, *buffer, options);
  if (!report) return report.error();
  return Loaded{std::move(*buffer), std::move(*report)};
}

}  // namespace weightlift
