#include "suites/race.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "modes/limit.h"
#include "statistics.h"

namespace weightlift::bench {

Race::Race(benchmark::State& state, CacheState cache, const std::vector<Entrant>& entrants,
           bool against_limit)
    : state_(state) {
  Limit limit;
  // A fixed rotation can fall in step with a stall that recurs, and give it always to one entrant.
  std::mt19937 random(1);
  std::vector<size_t> turns(entrants.size() + (against_limit ? 1 : 0));
  std::iota(turns.begin(), turns.end(), size_t{0});
  const auto run_round = [&] {
    const Clock::time_point start = Clock::now();
    std::shuffle(turns.begin(), turns.end(), random);
    for (const size_t turn : turns) {
      if (turn == entrants.size()) {
        limit.run_round(subject_of(kTwoGiB));
        continue;
      }
      const Entrant& entrant = entrants[turn];
      run_trial(entrant.subject != nullptr ? *entrant.subject : subject_of(entrant.bytes), entrant.mode,
                cache, entrant.into, series_[entrant.label]);
    }
    return seconds_since(start);
  };
  run_round();
  series_.clear();
  limit.forget_rounds();
  while (state.KeepRunning()) state.SetIterationTime(run_round());
  if (against_limit) {
    series_["limit"].bytes_per_second = limit.bytes_per_second();
    series_["limit32"].bytes_per_second = limit.bytes_per_second(32);  // As much in flight as we have.
    label_ = std::string("limit: ") + limit.tool() + " at depth " + std::to_string(limit.best_depth());
    state.SetLabel(label_);
  }
  for (const auto& [label, series] : series_) state.counters[label] = median(series.bytes_per_second) / 1e9;
}

void Race::show_ratios(const std::string& label, const std::vector<std::string>& others) const {
  for (const std::string& other : others) {
    state_.counters[std::string(label).append("/").append(other)] =
        median_ratio((*this)[label].bytes_per_second, (*this)[other].bytes_per_second);
  }
}

}  // namespace weightlift::bench
