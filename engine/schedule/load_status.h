#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <weightlift/load.h>

#include "base/mailbox.h"
#include "fence/fence_source.h"
#include "plan/batch.h"
#include "schedule/task.h"

namespace weightlift::detail {

// The only part of a job that its handle shares with the scheduler. Safe from any thread.
//
// It owns the caller's buffers, each until next() has named all the reads into it. So they are freed on the
// caller's thread.
class LoadStatus {
 public:
  // A cancel is announced by posting `on_cancel` to `events`, which must outlive the call of end().
  LoadStatus(const std::vector<Read>& reads, const Batch& batch, Mailbox<Event>& events,
             const Event& on_cancel);
  LoadStatus(const LoadStatus&) = delete;
  LoadStatus& operator=(const LoadStatus&) = delete;
  ~LoadStatus();

  // For the handle.
  Progress progress();
  Next next(std::chrono::milliseconds timeout);
  void cancel();
  const std::shared_ptr<LocalFence>& fence() const { return fence_; }
  // Only once the fence has left Active.
  const Result<Report>& outcome() const { return *outcome_; }

  // For helpers, which give up early when it is set.
  const std::atomic<bool>& cancel_flag() const { return cancelled_; }

  // For the scheduler. Neither allocates.
  void publish(uint64_t new_bytes, std::span<const size_t> completed_reads);
  // The handle may destroy the job before this returns.
  void end(Result<Report> outcome);

 private:
  std::shared_ptr<LocalFence> fence_ = std::make_shared<LocalFence>();
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  Mailbox<Event>& events_;
  Event on_cancel_;
  Progress progress_;
  std::vector<size_t> completed_;
  size_t named_ = 0;
  std::vector<std::shared_ptr<BufferPart>> buffers_;  // By read. Empty if no read is into a Buffer.
  std::optional<Result<Report>> outcome_;
};

}  // namespace weightlift::detail
