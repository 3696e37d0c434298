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
  bool completes_together =
      false;               // As a virtual drive may: it says nothing until it has done all that it has.
  double first_stall = 0;  // The first read that is timed takes so much longer.
  double requests_per_second = 0;  // A cap, which lets a tenth of them through at the start of each 0.1 s.
  bool has_huge_pages = true;      // Otherwise a direct read is one request for each half MiB.
  std::optional<uint64_t> memory_room = uint64_t{64} << 30U;

  // A mount of an object store: each descriptor is one stream of this speed, and starting one takes
  // `latency`.
  double stream_bandwidth = 0;
  uint32_t most_streams = UINT32_MAX;                // With more at once, each has a third of its speed.
  detail::Seeks known_seeks = detail::Seeks::Cheap;  // What the kind of storage tells.
  bool is_remote = false;
};

// An address for a modelled load. It lines up with the file's offset if `offset` does. Small staged pieces
// need the hint Unpinnable, or the scheduler would really copy them.
inline Destination modelled_memory(uint64_t offset = 0, MemoryHint hint = MemoryHint::HugePages) {
  constexpr uintptr_t kNeverTouched = 1U << 30;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(kNeverTouched + offset), SIZE_MAX, hint};
}

// Runs the real scheduler against modelled hardware, on a clock of its own. No byte
// moves, so destinations need only be addresses, and nothing depends on this machine's speed.
class DriveModel final : private detail::Platform, private detail::ReadQueue {
 public:
  explicit DriveModel(const Hardware& machine, const Options& options = {});

  // What the storage has been asked.
  struct Tally {
    size_t seeks = 0;
    uint64_t buffered_bytes = 0;
    uint64_t largest_request = 0;
    uint64_t most_bytes_in_flight = 0;
    size_t most_reads_in_flight = 0;
    uint64_t staging_bytes = 0;  // Of all the pools that have been made.
  };

  // It may be changed between runs.
  Hardware hardware;
  Tally tally;

  // [0, cached_bytes) of it is in the page cache.
  File add_file(uint64_t size, uint64_t cached_bytes = 0);
  // One that can be opened again, unless it `is_bare`: then it has only a buffered descriptor.
  File add_mounted_file(uint64_t size, bool is_bare = false);

  // `ended` gets the time from `at` to the end of the load.
  void submit_at(double at, const std::vector<Read>& reads, const LoadOptions& options, double& ended);
  void run();
  // Submits, runs, and returns the bytes per second.
  double speed_of(const std::vector<Read>& reads, const LoadOptions& options = {});
  const Report& last_report() const { return last_report_; }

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
  std::unique_ptr<detail::Helpers> make_helpers(const char* thread_name, uint32_t threads,
                                                detail::Mailbox<detail::Event>& events) override;
  Result<std::shared_ptr<detail::StagingPool>> make_staging(size_t size, size_t slot_bytes) override {
    tally.staging_bytes += size;
    return detail::StagingPool::allocate(size, slot_bytes);
  }
  std::optional<uint64_t> memory_room() const override { return hardware.memory_room; }
  bool has_huge_pages() const override { return hardware.has_huge_pages; }
  std::optional<detail::Duration> time_read(int fd, uint64_t offset, uint64_t block) const override;
  std::unique_ptr<detail::CacheProbe> open_probe(const detail::OpenFile& file, int fd, uint64_t begin,
                                                 uint64_t end) const override;

  size_t capacity() const override { return limits_.depth; }
  void submit(detail::Request& request) override;
  detail::Fifo<detail::Request> reap() override { return std::exchange(completed_, {}); }

  // When the storage has answered.
  double on_the_drive(const detail::Request& request);
  double on_the_mount(const detail::Request& request);
  void complete(detail::Request& request);
  // When a core has done this work.
  double on_a_core(double seconds);

  detail::Limits limits_;
  detail::Doorbell doorbell_;
  std::optional<detail::Scheduler> scheduler_;
  std::map<const detail::OpenFile*, uint64_t> cached_bytes_;
  size_t files_made_ = 0;
  Report last_report_;
  std::vector<Pending> pending_;

  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
  detail::Fifo<detail::Request> completed_;
  std::vector<double> cores_free_at_;
  double drive_free_at_ = 0;
  std::pair<int, uint64_t> head_{-1, 0};
  size_t reads_in_flight_ = 0;
  uint64_t bytes_in_flight_ = 0;
  std::vector<detail::Request*> unannounced_;  // Done, by a drive that completes its reads together.
  double cap_period_ = 0;                      // When the latest request's 0.1 s began.
  double requests_in_period_ = 0;

  struct Stream {
    uint64_t offset = UINT64_MAX;
    double free_at = 0;
  };
  mutable std::map<int, Stream> streams_;  // By descriptor.
  mutable bool has_stalled_ = false;
  mutable double timed_seconds_ = 0;  // That the task which is running has spent in time_read().
};

}  // namespace weightlift::testing
