#include "schedule/load_status.h"

#include "base/access.h"
#include "base/clock.h"

namespace weightlift::detail {

LoadStatus::LoadStatus(const std::vector<Read>& reads, const Batch& batch, Mailbox<Event>& events,
                       const Event& on_cancel)
    : events_(events),
      on_cancel_(on_cancel),
      progress_{.bytes_total = batch.bytes, .reads_total = batch.read_count},
      completed_(batch.empty_reads) {
  completed_.reserve(batch.read_count);
  for (size_t read = 0; read < reads.size(); ++read) {
    const auto& buffer = Access::part(reads[read].destination);
    if (!buffer) continue;
    if (buffers_.empty()) buffers_ = std::vector<std::shared_ptr<BufferPart>>(reads.size());
    buffers_[read] = buffer;
  }
}

// The fence moves inside end(), so the scheduler may not have left that call yet.
LoadStatus::~LoadStatus() { const std::lock_guard wait_for_end(mutex_); }

Progress LoadStatus::progress() {
  const std::lock_guard lock(mutex_);
  progress_.reads_done = completed_.size();
  return progress_;
}

Next LoadStatus::next(std::chrono::milliseconds timeout) {
  std::shared_ptr<BufferPart> let_go;  // Freeing it may be slow, so it outlives the lock.
  std::unique_lock lock(mutex_);
  if (timeout.count() > 0) {  // A wait that is already over would still sleep for the timer's slack.
    changed_.wait_until(lock, deadline_after(timeout),
                        [this] { return outcome_ || named_ < completed_.size(); });
  }
  if (named_ == completed_.size()) return {outcome_ ? Next::Kind::End : Next::Kind::Timeout};
  const size_t read = completed_[named_++];
  if (!buffers_.empty()) let_go = std::move(buffers_[read]);
  return {Next::Kind::Ready, read};
}

void LoadStatus::cancel() {
  const std::lock_guard lock(mutex_);
  if (!outcome_ && !cancelled_.exchange(true)) events_.post(on_cancel_);
}

void LoadStatus::publish(uint64_t new_bytes, std::span<const size_t> completed_reads) {
  const std::lock_guard lock(mutex_);
  progress_.bytes_done += new_bytes;
  for (const size_t read : completed_reads) completed_.push_back(read);
  if (!completed_reads.empty()) changed_.notify_all();
}

void LoadStatus::end(Result<Report> outcome) {
  const std::lock_guard lock(mutex_);
  if (cancelled_.load()) events_.withdraw(on_cancel_);  // It must not arrive after the job is gone.
  outcome_ = std::move(outcome);
  fence_->signal(outcome_->ok());
  changed_.notify_all();
}

}  // namespace weightlift::detail
