#include "suites/race.h"

#include "limit.h"
#include "statistics.h"

namespace weightlift::bench {

Race::Race(benchmark::State& state, CacheState cache, const std::vector<Entrant>& entrants,
           bool against_limit)
    : state_(state) {
  Limit limit;
  const auto run_round = [&](size_t first) {
    const Clock::time_point start = Clock::now();
    for (size_t turn = 0; turn < entrants.size(); ++turn) {
      if (against_limit && turn == entrants.size() / 2) limit.run_round(subject_of(kTwoGiB));
      const Entrant& entrant = entrants[(first + turn) % entrants.size()];
      run_trial(entrant.subject != nullptr ? *entrant.subject : subject_of(entrant.bytes), entrant.mode,
                cache, entrant.into, series_[entrant.label]);
    }
    return seconds_since(start);
  };
  run_round(0);
  series_.clear();
  limit.forget_rounds();
  for (size_t round = 0; state.KeepRunning(); ++round) state.SetIterationTime(run_round(round));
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
