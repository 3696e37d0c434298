#pragma once

#include <array>
#include <cstdint>

#include <weightlift/report.h>
#include <weightlift/tracer.h>

#include "base/clock.h"
#include "plan/plan.h"
#include "schedule/transfer.h"

namespace weightlift::detail {

using Work = Tracer::Work;

// A reason for the way, which a load on the caller's thread gives too.
inline constexpr const char* kWasCached = "it was in the page cache";

// Where a job's bytes and time went, for its report and its tracer. Only write_into() allocates.
class Ledger {
 public:
  // The job's time counts from now.
  explicit Ledger(const Clock& clock) : clock_(clock), submitted_(clock.now()) {}
  // `batch` must outlive it. `tracer` may be null.
  void open(const Batch& batch, Tracer* tracer) {
    batch_ = &batch;
    tracer_ = tracer;
  }

  // Returns the time, which end() wants back. `chunk` may be null.
  Time begin(Work work);
  Time end(Work work, Time since, const Chunk* chunk);
  void begin(Work work, Transfer& transfer) { transfer.set_since(begin(work)); }
  void end(Work work, const Transfer& transfer) { end(work, transfer.since(), &transfer.chunk()); }

  void read_started(Transfer& transfer);
  // `reached_kernel` unless the ring refused it.
  void read_ended(Transfer& transfer, bool reached_kernel);
  void prefaulted(const Transfer& transfer);
  void delivered(const Chunk& chunk, const Piece& piece, const Routes& routes);

  void write_into(Report& report, const Storage* storage, const Tuner* tuner) const;

 private:
  // Measures how long at least one of some overlapping things was under way.
  class BusyTime {
   public:
    void begin(Time now) {
      if (under_way_++ == 0) since_ = now;
    }
    void end(Time now) {
      if (--under_way_ == 0) total_ += now - since_;
    }
    double seconds() const { return std::chrono::duration<double>(total_).count(); }

   private:
    size_t under_way_ = 0;
    Time since_;
    Duration total_{};
  };

  const Clock& clock_;
  Time submitted_;
  const Batch* batch_ = nullptr;
  Tracer* tracer_ = nullptr;

  BusyTime edges_;
  BusyTime blocks_;
  BusyTime any_work_;
  std::array<BusyTime, 4> by_work_;

  uint64_t in_place_ = 0;
  uint64_t buffered_ = 0;
  uint64_t mapped_ = 0;
  std::array<uint64_t, 6> staged_by_reason_{};
  uint64_t read_deep_ = 0;
  uint64_t read_in_streams_ = 0;
  uint64_t read_from_cache_ = 0;
  uint64_t mapped_from_cache_ = 0;
  uint64_t requests_ = 0;
  uint64_t largest_request_ = 0;
  uint64_t bytes_judged_ = 0;  // Of the destination: whether their pages are huge.
  uint64_t bytes_in_huge_pages_ = 0;
};

}  // namespace weightlift::detail
