#include "schedule/gate.h"

#include "base/access.h"
#include "base/thread.h"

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
bool waits_for_fences(Job& job, std::vector<pollfd>& watched) {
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
  return waits && !job.failed();
}

}  // namespace

Result<void> Gate::enter(Job& job) {
  for (Bracket& bracket : job.batch.brackets) {
    const Result<uint64_t> identity = identify_dma_buf(bracket.fd);
    if (!identity) return identity.error();
    bracket.identity = *identity;
  }
  if (std::vector<pollfd> unused; job.batch.brackets.empty() && !waits_for_fences(job, unused)) {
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

// Otherwise the job has failed, or has its dma-bufs until it ends.
bool Gate::must_wait(Job& job) {
  if (waits_for_fences(job, watched_)) return true;
  if (job.failed() || job.batch.brackets.empty()) return false;
  for (const Bracket& bracket : job.batch.brackets) {
    if (writers_.contains(bracket.identity)) return true;
    pollfd writable{bracket.fd, POLLOUT, 0};
    if (TEMP_FAILURE_RETRY(poll(&writable, 1, 0)) != 0) continue;
    watched_.push_back(writable);
    return true;
  }
  job.status->fence()->ring_at_end(doorbell_);
  for (const Bracket& bracket : job.batch.brackets) writers_.emplace(bracket.identity, job.status->fence());
  return false;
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
    std::erase_if(writers_, [](const auto& writer) { return writer.second->wait({}) != FenceState::Active; });
    for (size_t left = waiting.size(); left > 0; --left) {
      Job& job = *waiting.pop();
      job.heed_cancel(closing);
      const size_t others = watched_.size();
      const Result<bool> waits = without_throwing([&]() -> Result<bool> { return must_wait(job); });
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
