#include "gate.h"

#include "access.h"
#include "queue/thread.h"

namespace weightlift::detail {
namespace {

Error fence_failure(const Fence& fence, size_t index, FenceState state) {
  const int error = Access::source(fence)->driver_error();
  if (error != 0) {
    return make_error(
        ErrorCode::FenceFailed, error,
        FMT_COMPILE("nothing was loaded, because fence {} of wait_for failed ({}): check its device"), index,
        describe(error));
  }
  return make_error(ErrorCode::FenceFailed, 0,
                    FMT_COMPILE("nothing was loaded, because fence {} of wait_for {}"), index,
                    state == FenceState::Error
                        ? "failed: ask the work behind it for the cause"
                        : "can't be watched: give a sync_file, an eventfd, or a load of this process");
}

// Adds what to poll to `watched`. Fails the job if one of its fences has.
bool must_wait(Job& job, std::vector<pollfd>& watched) {
  bool waits = false;
  for (size_t index = 0; index < job.options.wait_for.size() && !job.failed(); ++index) {
    const Fence& fence = job.options.wait_for[index];
    const FenceState state = fence.state();
    if (state == FenceState::Active) {
      waits = true;
      if (const int fd = Access::source(fence)->fd_to_poll(); fd >= 0) watched.push_back({fd, POLLIN, 0});
    } else if (state != FenceState::Signaled) {
      job.fail(fence_failure(fence, index, state));
    }
  }
  if (job.failed() || waits) return !job.failed();
  for (const Bracket& bracket : job.batch.brackets) {
    pollfd writable{bracket.fd, POLLOUT, 0};
    if (poll(&writable, 1, 0) != 0) continue;
    watched.push_back(writable);
    return true;
  }
  return false;
}

}  // namespace

Result<void> Gate::enter(Job& job) {
  if (std::vector<pollfd> unused; !must_wait(job, unused)) {
    scheduler_.post(job.chore);
    return {};
  }
  if (auto started = start(); !started) return started;
  for (const Fence& fence : job.options.wait_for) {
    if (FenceSource* source = Access::source(fence)) source->ring_at_end(doorbell_);
  }
  job.doorbells.back() = doorbell_;
  arrivals_.post(job);
  return {};
}

Result<void> Gate::start() {
  const std::lock_guard lock(thread_mutex_);
  if (thread_) return {};
  pthread_t thread{};
  if (const int error = start_thread<&Gate::run>(thread, *this)) return cannot_start_thread(error);
  thread_ = thread;
  return {};
}

void Gate::close() {
  closing_.store(true);
  doorbell_->ring();
  if (thread_) pthread_join(*thread_, nullptr);
}

void Gate::run() {
  Fifo<Job> waiting;
  while (true) {
    const bool closing = closing_.load();
    for (Fifo<Job> arrived = arrivals_.take(); !arrived.empty();) waiting.push(*arrived.pop());
    watched_.resize(1);
    for (size_t left = waiting.size(); left > 0; --left) {
      Job& job = *waiting.pop();
      job.heed_cancel(closing);
      const size_t others = watched_.size();
      const Result<bool> waits = catch_allocation([&]() -> Result<bool> { return must_wait(job, watched_); });
      if (!waits) job.fail(waits.error());
      if (waits && *waits) {
        waiting.push(job);
      } else {
        watched_.resize(others);  // Its descriptors may be closed at any moment now.
        scheduler_.post(job.chore);
      }
    }
    if (closing) return;
    doorbell_->wait(watched_, std::nullopt);
  }
}

}  // namespace weightlift::detail
