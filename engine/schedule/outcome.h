#pragma once

#include <utility>

#include <weightlift/report.h>

#include "base/errors.h"
#include "schedule/ledger.h"

namespace weightlift::detail {

// How a job is going: its first failure, and the report that it gives if it has none.
class Outcome {
 public:
  // The job's time counts from now.
  explicit Outcome(const Clock& clock) : ledger_(clock) { report_.queue = Queue::Uring; }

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
  void note(const Format& format, const Arguments&... arguments) noexcept {
    add_fallback(pattern_of<sizeof...(Arguments)>(format), {arguments...});
  }

  // Records that some of the job's reads go to the pread pool. True the first time.
  bool uses_pool() { return std::exchange(report_.queue, Queue::Pool) != Queue::Pool; }

  Ledger& ledger() { return ledger_; }

  // Call it once, last. `storage` and `tuner` are those of the file with the most bytes, or null.
  Result<Report> conclude(const Storage* storage, const Tuner* tuner) {
    if (failed()) return result_.error();
    return without_throwing([&]() -> Result<Report> {
      ledger_.write_into(report_, storage, tuner);
      return std::move(report_);
    });
  }

 private:
  [[gnu::cold, gnu::noinline]] void add_fallback(std::string_view pattern,
                                                 std::initializer_list<Filling> fillings) noexcept {
    fail_unless(without_throwing([&]() -> Result<void> {
      report_.fallbacks.push_back(fill_in(pattern, fillings));
      return {};
    }));
  }

  Result<void> result_;
  Report report_;
  Ledger ledger_;
};

}  // namespace weightlift::detail
