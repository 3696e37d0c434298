#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "schedule/scheduler.h"
#include "support/random_batch.h"

namespace weightlift::testing {

// A file, and how its storage misbehaves.
struct SimulatedFile {
  Bytes content;
  uint64_t block = 4096;
  bool has_direct = true;
  bool has_buffered = true;
  int direct_error = 0;               // Every direct read fails so.
  bool direct_reads_nothing = false;  // Every direct read returns 0.
  bool checks_alignment = true;       // FUSE doesn't.
  size_t longest_reply = SIZE_MAX;
  std::optional<uint64_t> bad_offset;  // Reads that cover it fail with EIO.
  std::optional<uint64_t> shrunk_to;
  uint64_t cached_from = 0;  // What the page cache is said to hold.
  uint64_t cached_to = 0;
};

// A file whose descriptors no real file has, and the number that such a descriptor stands for.
File imaginary_file(size_t number, uint64_t size);
size_t file_of(int fd);

// Runs the real scheduler on one thread, over queues and helpers that act in an order drawn from a seed.
// A read writes its bytes at the last moment, just as it completes.
class Simulator {
 public:
  struct Faults {
    size_t hiccup_one_in = 0;  // A short read, EINTR or EAGAIN. Never, if 0.
    int every_read_fails = 0;
    int ring_reads_fail = 0;
    std::optional<size_t> ring_breaks_after;  // So many reads.
    std::vector<Bytes> unpinnable;            // Direct reads into these fail with EFAULT.
  };

  // A read as it was submitted.
  struct Submitted {
    const detail::Job* job;
    size_t file;
    bool on_ring, direct, in_place;
    uint64_t offset, length;
  };

  Simulator(Dice& dice, Queue queue, const detail::Settings& settings);
  ~Simulator();

  KnownFile add_file(const SimulatedFile& file);

  // The simulator keeps the job.
  Result<detail::Job*> submit(const std::vector<Read>& reads, const LoadOptions& options = {});

  // Steps the scheduler, then lets some of what is pending happen. Returns false once nothing is pending.
  bool tick();
  void run() {
    while (tick()) {
    }
  }
  // Submits, runs, and gives the outcome.
  Result<Report> load(const std::vector<Read>& reads, const LoadOptions& options = {});

  // Makes `event` happen in some later tick.
  void later(std::function<void()> event) { events_.push_back(std::move(event)); }

  // Whether a read or a chore of this job is still out.
  bool is_working_for(const detail::Job& job) const;

  Faults faults;
  std::vector<Submitted> log;

 private:
  class FakeQueue;
  int32_t read(const detail::Request& request, bool on_ring);

  Dice& dice_;
  detail::Settings settings_;
  std::deque<SimulatedFile> files_;
  detail::Doorbell doorbell_;
  detail::Mailbox<detail::Chore> mailbox_{doorbell_};
  Guarded staging_memory_;
  detail::StagingRing staging_;
  std::unique_ptr<FakeQueue> ring_;
  std::unique_ptr<FakeQueue> pool_;
  detail::Scheduler scheduler_;
  std::vector<std::unique_ptr<detail::Job>> jobs_;
  std::vector<std::function<void()>> events_;
  std::vector<const detail::Job*> at_work_;
  size_t reads_in_flight_ = 0;
};

}  // namespace weightlift::testing
