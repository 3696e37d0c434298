#pragma once

#include <poll.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/mailbox.h"
#include "schedule/job.h"

namespace weightlift::detail {

// Holds jobs back until their fences have signaled and no device is using their dma-bufs, and then admits
// them to the scheduler: as failed, if a fence failed or they were cancelled. One thread watches them all, so
// a job that waits takes nothing from the others. It starts when the first one has to.
//
// A dma-buf's sync call would wait for the devices too, but it can't be cancelled. And loads
// into one dma-buf take turns, because on ARM a second one's sync could discard the first's cached writes.
class Gate {
 public:
  explicit Gate(Mailbox<Chore>& scheduler) : scheduler_(scheduler) {}
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  // From any thread. Checks the job's dma-bufs first. On failure the job is still the caller's.
  Result<void> enter(Job& job);

  // Cancels and admits every job that waits. Call it before the gate is destroyed.
  void close();

 private:
  Result<void> start();
  void run();
  bool must_wait(Job& job);

  Mailbox<Chore>& scheduler_;
  std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  Mailbox<Job> arrivals_{*doorbell_};
  std::vector<pollfd> watched_ = std::vector<pollfd>(1);
  std::map<uint64_t, std::shared_ptr<LocalFence>> writers_;  // The load that has each dma-buf.
  std::mutex thread_mutex_;
  std::optional<pthread_t> thread_;
  std::atomic<bool> closing_ = false;
};

}  // namespace weightlift::detail
