#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "file/cache_probe.h"
#include "file/direct_check.h"
#include "plan/plan.h"
#include "schedule/outcome.h"
#include "schedule/platform.h"

namespace weightlift::detail {

class Device;

// One job's use of one file: its descriptors, the routes and the queue that are still open to it, and its
// view of the page cache.
//
// A read that fails moves the file down a ladder whose last rung is a plain pread, so whatever that could
// deliver is delivered:
//
//     in place -> staged -> buffered          io_uring -> pool
//
// Each step is kept for the rest of the load, and noted in its report. A step that the caller's explicit
// choice forbids fails the load instead.
class Source {
 public:
  // Chooses the first routes for the batch's file number `index`. That may fail `outcome`.
  Source(const Batch& batch, size_t index, const LoadOptions& options, uint64_t chunk_bytes,
         Outcome& outcome);

  const OpenFile& file() const { return *file_; }
  const Routes& routes() const { return routes_; }
  int fd(bool direct) const { return direct ? descriptors_.direct : descriptors_.buffered; }
  bool on_ring() const { return on_ring_; }

  void attach(Device& device) { device_ = &device; }
  Device& device() const { return *device_; }

  // Opens the cache probe now, on this thread, if the file needs one. Otherwise prepare() has a helper do it.
  void open_probe(const Platform& platform);
  // What must be done before the first read, or null: opening the probe, and checking direct reads.
  Task* prepare(const Platform& platform, const std::atomic<bool>& cancelled);
  void prepared();

  bool is_cached(const Chunk& chunk) {
    return probe_ && probe_->is_cached(chunk.wanted_begin, chunk.wanted_end);
  }
  // Lets go of the probe and its mapping, unless tidy() needs it.
  void close_probe();
  // What must be done after the last read, or null: dropping the pages that the probe has fetched.
  Task* tidy();

  // Applies what other loads have learned about the file since.
  void refresh_routes();

  // These each take one step down the ladder. The first returns whether the file was still read in place.
  bool leave_in_place() { return std::exchange(routes_.in_place, false); }
  bool leave_ring() { return std::exchange(on_ring_, false); }
  // For a read that no other step can help. Buffers the rest of the file, or fails the job. `well_formed` if
  // the read was of whole blocks into the engine's own memory, so that only the file can be at fault.
  void leave_direct_or_fail(const FailedRead& read, bool direct, bool well_formed);

 private:
  struct PrepareTask final : Task {
    Result<void> work() override;

    const Batch* batch = nullptr;
    size_t index = 0;
    Descriptors descriptors;
    const Platform* probe_opener = nullptr;  // Null if no probe is wanted.
    bool checks = false;
    uint64_t most_zeros = 0;
    const std::atomic<bool>* cancelled = nullptr;

    std::unique_ptr<CacheProbe> probe;
    DirectCheck check;
  };
  struct TidyTask final : Task {
    Result<void> work() override;

    std::unique_ptr<CacheProbe> probe;
  };

  bool lacks_probe() const;
  void apply(const DirectCheck& check);
  void leave_direct_after(int error);
  // `reason` is a clause, with a remedy where there is one.
  void leave_direct(int error, std::string_view reason);

  const Batch* batch_;
  size_t index_;
  OpenFile* file_;
  Cache cache_;
  Outcome* outcome_;
  Device* device_ = nullptr;
  Descriptors descriptors_;
  Routes routes_;
  bool on_ring_ = true;
  std::unique_ptr<CacheProbe> probe_;
  PrepareTask prepare_;
  TidyTask tidy_;
};

}  // namespace weightlift::detail
