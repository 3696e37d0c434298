#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <weightlift/observer.h>
#include <weightlift/report.h>

#include "api/settings.h"
#include "base/errors.h"
#include "file/cache_probe.h"
#include "file/open_file.h"
#include "memory/slots.h"
#include "plan/batch.h"
#include "plan/plan.h"
#include "queue/read_queue.h"
#include "schedule/load_status.h"

namespace weightlift::detail {

struct Job;
struct Transfer;

// A message to the scheduler. Most kinds are first work for a helper thread, and come back when it is done.
struct Chore {
  // The first four happen in this order.
  enum class Kind {
    Admit,  // A new job. Only a message.
    Check,  // See that direct reads deliver. Meanwhile the job's routes, report and outcome are the helper's.
    Open,   // Open the dma-bufs' brackets.
    Begin,  // Begin the sinks.
    Prefault,  // Fault in the pages that a chunk will be read into.
    Copy,      // Copy a staged chunk to its destinations in memory.
    Show,      // Show staged chunks to the observer, and write them to their sinks.
    Written,   // The sinks are done with one of those. Only a message.
    Close,     // Close one bracket.
    Finish,    // Tidy the page cache, ask for the observer's verdict, and finish the sinks.
  };
  bool waits_for_device() const { return kind == Kind::Check || kind == Kind::Open || kind == Kind::Close; }

  Chore* next = nullptr;
  Kind kind = Kind::Admit;
  Job* job = nullptr;
  Transfer* transfer = nullptr;
  Bracket* bracket = nullptr;
  Result<void> outcome;
};

// A chunk, from the moment that it is cut until its bytes have arrived.
struct Transfer : Request {
  // Whether it needs neither the drive nor a slot, only a thread.
  bool is_plain_copy() const { return cached && chunk.address != nullptr; }

  Job* job = nullptr;
  Chunk chunk;
  uint64_t sequence = 0;
  std::byte* slot = nullptr;

  bool cached = false;    // It was in the page cache when it was cut.
  bool faulting = false;  // Its Prefault chore is out.
  bool on_ring = false;
  uint64_t done = 0;      // Where in the chunk the next read starts.
  uint64_t secured = 0;   // The same, but on a block boundary if the route needs one.
  uint32_t attempts = 0;  // Fruitless ones since `secured` last moved.

  Chore chore;
  std::atomic<size_t> unfinished_writes = 0;
  std::atomic<bool> write_failed = false;
};

// Measures how long at least one of some overlapping activities was going on.
class BusyClock {
 public:
  void start() {
    if (active_++ == 0) since_ = Clock::now();
  }
  void stop() {
    if (--active_ == 0) total_ += Clock::now() - since_;
  }
  double seconds() const { return std::chrono::duration<double>(total_).count(); }

 private:
  size_t active_ = 0;
  Clock::time_point since_;
  Clock::duration total_{};
};

// One load. Its handle owns it, so files are closed and buffers freed on the caller's thread. From Admit
// until its status ends, only the scheduler changes it, but for what is marked.
struct Job {
  enum class Phase { Beginning, Reading, Finishing, Finished };

  static Result<void> check(const LoadOptions& options);
  static Result<std::unique_ptr<Job>> create(const std::vector<Read>& reads, const LoadOptions& options,
                                             const Settings& settings);
  Job(Batch checked, LoadOptions load_options, const Settings& engine_settings);

  bool has_callbacks() const { return options.observer != nullptr || !batch.sinks.empty(); }
  bool needs_finish() const;
  bool failed() const { return !outcome.ok(); }
  // The first failure is the one that is reported.
  void fail(const Error& error) {
    if (!failed()) outcome = error;
  }

  // Fails the job if its handle has asked for that, or if its engine is going.
  void heed_cancel(bool shutting_down);

  // Adds a sentence to the report's fallbacks.
  template <typename Format, typename... Arguments>
  [[gnu::cold]] void note(const Format& format, const Arguments&... arguments) noexcept {
    try {
      report.fallbacks.push_back(fmt::format(format, arguments...));
    } catch (const std::exception&) {
      fail(out_of_memory());
    }
  }

  Job* next = nullptr;
  const LoadOptions options;
  const Settings settings;
  Batch batch;
  Plan plan;
  std::vector<Routes> routes;  // These three have one for each of the batch's files.
  std::vector<Descriptors> descriptors;
  std::vector<std::unique_ptr<CacheProbe>> probes;  // Null where the cache can't be, or mustn't be, used.
  std::function<bool(size_t source, uint64_t begin, uint64_t end)>
      is_cached;  // Asks those; the simulator has its own.

  // For the handle, from any thread.
  const std::shared_ptr<LoadStatus> status;
  std::atomic<bool> cancel_requested = false;
  std::array<std::weak_ptr<Doorbell>, 2> doorbells;  // The scheduler's and the gate's.

  Phase phase = Phase::Beginning;
  Result<void> outcome;
  Report report;  // Its queue is also the one that the next read goes to.
  Clock::time_point submitted;
  BusyClock block_clock;
  BusyClock tail_clock;

  size_t transfers = 0;
  uint64_t next_sequence = 0;
  std::optional<Slots> slots;
  uint64_t staged_in_flight = 0;
  Fifo<Transfer> upcoming;   // Cut ahead, in order, so that their pages can be faulted in meanwhile.
  Fifo<Transfer> set_aside;  // Plain copies, which wait for no other chunk.
  Fifo<Transfer> unread;     // Due to be read, or read again, as soon as they have memory.

  // The sinks and the observer get one call at a time, because every call is this one chore.
  Chore chore;
  bool chore_out = false;
  Fifo<Transfer> unshown;
  Fifo<Transfer> showing;  // The helper's, while the Show chore is out.
  uint64_t next_to_show = 0;

  Fifo<Bracket> filled_brackets;  // Due to be closed.
  size_t brackets_swept = 0;      // After a failure, how many are known to be closed or closing.

  // Set by the Begin chore.
  size_t sinks_begun = 0;
  Sink* lender = nullptr;
  Sink::Staging loan;
};

}  // namespace weightlift::detail
