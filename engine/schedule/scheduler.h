#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/doorbell.h"
#include "base/poller.h"
#include "schedule/job.h"

namespace weightlift::detail {

// Routes all that happens in an engine to the jobs that it concerns, advances those jobs, and lets each
// device give its turns. It runs on one thread, which waits for no read: those go to a queue, and all else
// that is slow to a helper. It does ask the page cache what it holds. So tests can drive the very same code,
// step by step, from a seed.
class Scheduler {
 public:
  // Threads and staging memory that go unused for one such interval are given back at the end of it.
  static constexpr std::chrono::milliseconds kIdleInterval{500};

  // `platform` and `doorbell` must outlive it. `why_no_ring` is a sentence for each report, or empty.
  Scheduler(const Limits& limits, Platform& platform, Doorbell& doorbell,
            std::shared_ptr<StagingPool> staging, std::string why_no_ring = {});

  // These two are safe from any thread.
  Result<std::unique_ptr<Job>> submit(const std::vector<Read>& reads, const LoadOptions& options) const {
    return Job::submit(reads, options, services_);
  }
  const std::string& why_no_ring() const { return services_.why_no_ring; }

  // Takes in all that has happened, and starts all that can be started.
  void step();
  // When to step again if nothing else happens first.
  Time deadline() const;
  // Sleeps, on the real clock, until there may be something to do.
  void wait();

  // Cancels every load that has been submitted. No more may be.
  void shut_down();
  bool has_jobs() const { return !jobs_.empty(); }

  // How often a job has been looked at, in any way. Tests count with it.
  uint64_t visits() const { return visits_ + gate_.visits(); }

 private:
  void take_events();
  void take_reads();
  void advance_jobs();
  bool give_turns();
  void flush_ring();
  void wake_helpers();
  void release_idle_resources();
  Job& changed(Job& job);

  Limits limits_;
  const Clock& clock_;
  Doorbell& doorbell_;
  Mailbox<Event> events_{doorbell_};
  Poller poller_;
  Gate gate_{doorbell_, poller_};
  std::optional<SharedRing> ring_;
  DeviceSet devices_;
  LentRanges lent_;
  // Apart, so that a sink or a sync that blocks can't hold up the other kinds of work.
  std::unique_ptr<Helpers> copiers_;
  std::unique_ptr<Helpers> callback_threads_;
  std::unique_ptr<Helpers> sync_threads_;
  JobServices services_;

  Fifo<Job> jobs_;
  Fifo<Job::Change> changed_;
  Time next_release_ = kNever;
  uint64_t visits_ = 0;
};

}  // namespace weightlift::detail
