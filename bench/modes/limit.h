#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "subject.h"

namespace weightlift::bench {

// The drive's limit: the speed of reading directly and keeping nothing, at the best of a few depths. That
// is by fio where it runs, and otherwise by our own engine.
class Limit {
 public:
  // Measures each depth once. Throws if the file has no direct I/O. `on_run` gets the seconds of each
  // run, and may throw too.
  void run_round(const Subject& subject, const std::function<void(double)>& on_run = [](double) {});
  void forget_rounds() { speeds_.clear(); }

  const char* tool() const { return fio_.value_or(false) ? "fio" : "discard"; }
  // In MiB, by the median over the rounds.
  uint32_t best_depth() const;
  // In each round, at that depth or at one of 8, 32 and 128.
  const std::vector<double>& bytes_per_second(uint32_t depth) const { return speeds_.at(depth); }
  const std::vector<double>& bytes_per_second() const { return speeds_.at(best_depth()); }

 private:
  std::optional<bool> fio_;
  std::map<uint32_t, std::vector<double>> speeds_;
};

// Bytes per second of one direct read that keeps nothing, `depth` MiB at a time.
double discard_speed(const Subject& subject, uint32_t depth);

}  // namespace weightlift::bench
