#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "base/mailbox.h"
#include "memory/host_memory.h"
#include "schedule/gate.h"
#include "schedule/job.h"
#include "schedule/scheduler.h"

namespace weightlift::detail {

// What lies behind an Engine: the thread that runs the scheduler, and all that it needs.
//
// That thread makes, uses and closes the ring. The kernel ties a ring's reads to the thread that submitted
// them, and fails buffered ones when it exits, so no caller's thread may ever be that one.
class Runtime {
 public:
  static Result<std::unique_ptr<Runtime>> start(Queue queue, const Settings& settings);

  Runtime(Queue queue, const Settings& settings, std::shared_ptr<HostMemory> staging_memory);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  Result<std::unique_ptr<Job>> submit(const std::vector<Read>& reads, const LoadOptions& options);

  std::optional<Report> try_small_load(const File& file, const Destination& destination,
                                       const LoadOptions& options) const;

  // A forked child has none of the threads, and its locks may be held for good.
  bool in_child() const { return getpid() != owner_; }

 private:
  std::string why_no_ring() const;
  void run();
  Result<void> set_up_and_serve();
  void serve(Scheduler& scheduler, const ReadQueue* ring);
  void announce(Result<void> outcome);

  pid_t owner_ = getpid();
  Queue queue_;
  Settings settings_;
  std::shared_ptr<HostMemory> staging_memory_;
  std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  Mailbox<Chore> mailbox_{*doorbell_};
  Gate gate_{mailbox_};
  std::optional<pthread_t> thread_;
  std::atomic<bool> stopping_ = false;

  std::mutex set_up_mutex_;
  std::condition_variable set_up_ended_;
  std::optional<Result<void>> set_up_;
  Result<void> ring_set_up_;  // Why Queue::Auto has no ring.
};

}  // namespace weightlift::detail
