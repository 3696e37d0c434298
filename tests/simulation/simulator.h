#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "schedule/scheduler.h"
#include "simulation/simulated_storage.h"

namespace weightlift::testing {

// Runs the real scheduler on one thread and a clock of its own, over queues and bounded helpers that act in
// an order drawn from a seed. A read writes its bytes at the last moment, just as it completes. The scheduler
// is stepped only when a real one would have woken, so a lost wake-up leaves a load stuck here too.
class Simulator final : private detail::Platform {
 public:
  // A read as it was submitted.
  struct Submitted {
    const detail::Job* job;
    size_t file;
    bool on_ring, direct, in_place;
    uint64_t offset, length;
    bool streamed;
  };

  Simulator(Dice& dice, Queue queue, const detail::Limits& limits);
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  ~Simulator();

  KnownFile add_file(const SimulatedFile& file) { return storage_.add_file(file); }

  // The simulator keeps the job, until forget().
  Result<detail::Job*> submit(const std::vector<Read>& reads, const LoadOptions& options = {});
  // Destroys a job that has ended, as its handle may, and takes its reads out of the log.
  void forget(const detail::Job& job);
  void shut_down();

  // Steps the scheduler if it is due, then lets some of what is pending happen. Returns false once nothing
  // more will happen by itself.
  bool tick();
  void run() {
    while (tick()) {
    }
  }
  // Submits, runs, and gives the outcome.
  Result<Report> load(const std::vector<Read>& reads, const LoadOptions& options = {});

  // Makes `event` happen in some later tick.
  void later(std::function<void()> event) { events_.push_back(std::move(event)); }
  // For when the test has made a descriptor ready that the scheduler may be polling.
  void wake() { doorbell_.ring(); }
  // Lets every stalled call go on, and no later one stall.
  void end_stalls();

  // Whether a read or a task of this job has begun and not ended.
  bool is_working_for(const detail::Job& job) const { return at_work_.contains(&job); }
  const detail::Scheduler& scheduler() const { return *scheduler_; }
  detail::Time time() const { return now_; }
  // Those that devices share.
  size_t staging_pools_made() const { return staging_pools_made_; }

  Faults faults;
  std::vector<Submitted> log;

 private:
  class FakeQueue;
  class FakeHelpers;

  detail::Time now() const override { return now_; }
  detail::ReadQueue* ring() override;
  bool has_pools() const override { return queue_ != Queue::Uring; }
  std::unique_ptr<detail::ReadQueue> make_pool(uint32_t threads) override;
  std::unique_ptr<detail::Helpers> make_helpers(const char* thread_name, uint32_t threads,
                                                detail::Mailbox<detail::Event>& events) override;
  Result<std::shared_ptr<detail::StagingPool>> make_staging(size_t size, size_t slot_bytes) override;
  std::optional<uint64_t> memory_room() const override { return faults.memory_room; }
  bool has_huge_pages() const override { return faults.has_huge_pages; }
  std::optional<detail::Duration> time_read(int fd, uint64_t offset, uint64_t block) const override;
  std::unique_ptr<detail::CacheProbe> open_probe(const detail::OpenFile& file, int fd, uint64_t begin,
                                                 uint64_t end) const override;

  // Does `event` now, or when the stall ends if `device` has one.
  void once_answered(std::optional<uint64_t> device, std::function<void()> event);
  bool step_if_due();

  Dice& dice_;
  Queue queue_;
  detail::Limits limits_;
  SimulatedStorage storage_{dice_, faults};
  detail::Time now_;
  detail::Time last_event_;
  detail::Doorbell doorbell_;
  size_t staging_pools_made_ = 0;
  size_t staging_pools_alive_ = 0;
  std::unique_ptr<FakeQueue> ring_;
  std::optional<detail::Scheduler> scheduler_;
  std::vector<std::unique_ptr<detail::Job>> jobs_;

  std::vector<std::function<void()>> events_;
  std::vector<std::function<void()>> stalled_;
  std::multiset<const detail::Job*> at_work_;
  std::map<uint64_t, size_t> reads_in_flight_;     // By device.
  mutable std::optional<uint64_t> probed_device_;  // Tells a helper which device its task has waited for.
};

}  // namespace weightlift::testing
