#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "suites/suite.h"
#include "trial.h"

namespace weightlift::bench {

using Clock = std::chrono::steady_clock;

inline constexpr int kRounds = 9;
inline constexpr double kMiB = 1 << 20;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Entrant {
  std::string label;
  Mode mode;
  Memory into{};
  uint64_t bytes = kTwoGiB;
  const Subject* subject = nullptr;  // In place of so many random bytes.
};

inline Entrant fresh(const char* mode) { return {mode, mode_named(mode)}; }

// Runs a warm-up round, then the benchmark's, each in a shuffled order. Each entrant's
// median GB/s becomes a counter. `against_limit` adds the entrants "limit" and "limit32".
class Race {
 public:
  Race(benchmark::State& state, CacheState cache, const std::vector<Entrant>& entrants,
       bool against_limit = false);

  const Series& operator[](const std::string& label) const { return series_.at(label); }

  // What the limit was measured with, if it was.
  const std::string& label() const { return label_; }

  void show_ratios(const std::string& label, const std::vector<std::string>& others) const;

 private:
  benchmark::State& state_;
  std::string label_;
  std::map<std::string, Series> series_;
};

}  // namespace weightlift::bench
