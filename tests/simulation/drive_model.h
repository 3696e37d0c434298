#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "schedule/scheduler.h"

namespace weightlift::testing {

// Speeds are in bytes per second, and times in seconds.
struct Hardware {
  double bandwidth = 0;  // The drive moves one request at a time, in the order given.
  double latency = 0;    // Requests wait this out side by side.
  double seek = 0;       // For each request that doesn't start where the last one ended.
  uint32_t cores = 0;
  double fault_speed = 2e9;  // Of one core, for small pages.
  double copy_speed = 5e9;
  double wake_up = 30e-6;  // Each time that work passes between threads.
};

// Runs the real scheduler with the default limits against modelled hardware, on a clock of its own. No byte
// moves, so destinations need only be addresses, and nothing depends on this machine's speed.
class DriveModel final : private detail::Platform, private detail::ReadQueue {
 public:
  explicit DriveModel(const Hardware& hardware);

  // [0, cached_bytes) of it is in the page cache.
  File add_file(uint64_t size, uint64_t cached_bytes = 0);

  // `ended` gets the time from `at` to the end of the load.
  void submit_at(double at, const std::vector<Read>& reads, const LoadOptions& options, double& ended);
  void run();
  // Submits, runs, and returns the bytes per second.
  double speed_of(const std::vector<Read>& reads);

  size_t seeks() const { return seeks_; }

 private:
  struct Pending {
    std::unique_ptr<detail::Job> job;
    double started;
    double* ended;
  };

  class Cores;

  detail::Time now() const override;
  ReadQueue* ring() override { return this; }
  bool has_pools() const override { return false; }
  std::unique_ptr<ReadQueue> make_pool(uint32_t /*threads*/) override { return nullptr; }
  std::unique_ptr<detail::Helpers> make_helpers(uint32_t threads,
                                                detail::Mailbox<detail::Event>& events) override;
  Result<std::shared_ptr<detail::StagingPool>> make_staging(size_t size, size_t slot_bytes) override {
    return detail::StagingPool::allocate(size, slot_bytes);
  }
  std::unique_ptr<detail::CacheProbe> open_probe(const detail::OpenFile& file, int fd, uint64_t begin,
                                                 uint64_t end) const override;

  size_t capacity() const override { return limits_.depth; }
  void submit(detail::Request& request) override;
  detail::Fifo<detail::Request> reap() override { return std::exchange(completed_, {}); }

  // When a core has done this work.
  double on_a_core(double seconds);

  Hardware hardware_;
  detail::Limits limits_;
  detail::Doorbell doorbell_;
  std::optional<detail::Scheduler> scheduler_;
  std::vector<uint64_t> cached_bytes_;
  std::vector<Pending> pending_;

  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
  detail::Fifo<detail::Request> completed_;
  std::vector<double> cores_free_at_;
  double drive_free_at_ = 0;
  std::pair<int, uint64_t> head_{-1, 0};
  size_t seeks_ = 0;
};

}  // namespace weightlift::testing
