#include <weightlift/load.h>

#include "base/access.h"
#include "schedule/job.h"

namespace weightlift {
namespace {

bool in_child(detail::Job& job) { return job.status().fence()->in_child(); }

}  // namespace

Load::Load(std::unique_ptr<detail::Job> job) noexcept : job_(std::move(job)) {}

Load::Load(Load&&) noexcept = default;

Load& Load::operator=(Load&& other) noexcept {
  const Load previous(std::exchange(job_, std::move(other.job_)));
  return *this;
}

Load::~Load() {
  if (!job_) return;
  if (in_child(*job_)) {
    // The parent's threads may have been changing it at the fork, so it can't be taken apart.
    [[maybe_unused]] const detail::Job* abandoned = job_.release();
    return;
  }
  cancel();
  fence().wait();
}

Result<Report> Load::wait() const noexcept {
  if (in_child(*job_)) return detail::forked();
  fence().wait();
  return detail::without_throwing([this] { return job_->status().outcome(); });
}

bool Load::wait_for(std::chrono::milliseconds timeout) const noexcept {
  return fence().wait(timeout) != FenceState::Active;
}

Next Load::next(std::chrono::milliseconds timeout) noexcept {
  return in_child(*job_) ? Next{} : job_->status().next(timeout);
}

Progress Load::progress() const noexcept { return in_child(*job_) ? Progress{} : job_->status().progress(); }

void Load::cancel() noexcept {
  if (!in_child(*job_)) job_->status().cancel();
}

Fence Load::fence() const noexcept { return detail::Access::make<Fence>(job_->status().fence()); }

}  // namespace weightlift
