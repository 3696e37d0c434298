#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include <weightlift/load.h>

#include "fence/fence_source.h"
#include "plan/batch.h"
#include "plan/plan.h"

namespace weightlift::detail {

// What the scheduler tells a load's handle. Safe from any thread.
class LoadStatus {
 public:
  explicit LoadStatus(const Batch& batch);

  // For the scheduler. None allocates. A dma-buf's reads are complete only with their bracket.
  void deliver(Batch& batch, const Piece& piece);
  void complete(const Bracket& bracket);
  void end(Result<Report> outcome);

  Progress progress();
  Next next(std::chrono::milliseconds timeout);
  // Only once the fence has left Active.
  const Result<Report>& outcome() const { return outcome_; }
  const std::shared_ptr<LocalFence>& fence() const { return fence_; }

 private:
  std::shared_ptr<LocalFence> fence_ = std::make_shared<LocalFence>();
  std::mutex mutex_;
  std::condition_variable changed_;
  Progress progress_;
  std::vector<size_t> completed_;
  size_t named_ = 0;
  bool ended_ = false;
  Result<Report> outcome_ = Report{};
};

}  // namespace weightlift::detail
