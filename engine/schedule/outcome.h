#pragma once

#include <utility>

#include <weightlift/report.h>

#include "base/clock.h"
#include "base/errors.h"
#include "plan/plan.h"

namespace weightlift::detail {

// How a job is going: its first failure, and the report that it gives if it has none.
class Outcome {
 public:
  // The job's time counts from now.
  explicit Outcome(const Clock& clock) : clock_(clock), submitted_(clock.now()) {
    report_.queue = Queue::Uring;
  }

  bool failed() const { return !result_.ok(); }
  const Result<void>& result() const { return result_; }
  void fail(const Error& error) {
    if (!failed()) result_ = error;
  }
  void fail_unless(const Result<void>& step) {
    if (!step) fail(step.error());
  }

  // Adds a sentence to the report's fallbacks.
  template <typename Format, typename... Arguments>
  [[gnu::cold]] void note(const Format& format, const Arguments&... arguments) noexcept {
    fail_unless(without_throwing([&]() -> Result<void> {
      report_.fallbacks.push_back(fmt::format(format, arguments...));
      return {};
    }));
  }

  // Records that some of the job's reads go to the pread pool. True the first time.
  bool uses_pool() { return std::exchange(report_.queue, Queue::Pool) != Queue::Pool; }

  void read_started(const Chunk& chunk);
  void read_ended(const Chunk& chunk, uint64_t bytes_read);
  void delivered(Route route, uint64_t bytes);

  // Call it once, last.
  Result<Report> conclude();

 private:
  // Measures how long at least one of some overlapping reads was in flight.
  struct BusyTime {
    size_t reads = 0;
    Time since;
    double seconds = 0;
  };

  const Clock& clock_;
  Time submitted_;
  Result<void> result_;
  Report report_;
  BusyTime edges_;
  BusyTime blocks_;
};

}  // namespace weightlift::detail
