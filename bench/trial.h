#pragma once

#include <stdexcept>
#include <vector>

#include "meter.h"
#include "modes/modes.h"

namespace weightlift::bench {

// One mode's runs in one setting, a value for each round.
struct Series {
  std::vector<double> bytes_per_second;
  std::vector<double> cpu_seconds_per_gb;
  std::vector<double> peak_bytes;
  std::vector<double> cached_share;  // Afterwards.

  void add(uint64_t bytes, const Cost& cost);
};

struct StateNotReached : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Brings the page cache into `state`, or throws StateNotReached.
void reach(const Subject& subject, CacheState state);

// Times one load, adds it to `series`, and returns its seconds. Before and after the timing it prepares the
// cache, spoils `into` so that stale bytes can't pass, and checks the bytes.
double run_trial(const Subject& subject, const Mode& mode, CacheState state, Memory into, Series& series);

}  // namespace weightlift::bench
