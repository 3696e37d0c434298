#include "profile_writer.h"

#include <map>

#include <fmt/format.h>

#include "statistics.h"
#include "trial.h"

namespace weightlift::bench {
namespace {

// The pool's depth is its number of threads.
Mode with(const Mode& mode, size_t chunk_bytes, uint32_t depth) {
  return tuned(
      mode, {.chunk_bytes = chunk_bytes, .depth = depth, .threads = mode.queue == Queue::Pool ? depth : 0});
}

struct Tuning {
  size_t chunk_bytes = 0;
  uint32_t depth = 0;
  double gain = 1;  // Over the first candidate.
  double cpu_seconds_per_gb = 0;
};

// The first candidate is the defaults. Of so many noisy figures one is always
// highest, so another must beat it in every round, and by a tenth at the median.
Tuning best_tuning(const Subject& subject, const Mode& mode, size_t rounds,
                   const std::function<void()>& on_run) {
  const std::vector<Tuning> candidates{{0, 0},        {512 << 10, 16}, {512 << 10, 64}, {2 << 20, 4},
                                       {2 << 20, 64}, {8 << 20, 4},    {8 << 20, 16}};
  std::vector<Series> series(candidates.size());
  for (size_t round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < candidates.size(); ++turn) {
      const size_t i = (turn + round) % candidates.size();
      on_run();
      run_trial(subject, with(mode, candidates[i].chunk_bytes, candidates[i].depth), CacheState::Cold, {},
                series[i]);
    }
  }
  Tuning best;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const std::vector<double> gains = ratios(series[i].bytes_per_second, series[0].bytes_per_second);
    if (i > 0 && (quantile(gains, 0) <= 1 || median(gains) < std::max(1.1, best.gain))) continue;
    best = {candidates[i].chunk_bytes, candidates[i].depth, median(gains),
            median(series[i].cpu_seconds_per_gb)};
  }
  return best;
}

}  // namespace

std::string make_profile(const Subject& subject, const Comparison& comparison,
                         const OnProgress& on_progress) {
  std::map<std::string, std::string> rows;
  double done = 0;
  for (const Mode& mode : all_modes()) {
    const double share = done++ / static_cast<double>(all_modes().size());
    const Comparison::Row* row = comparison.find(View::Fresh, CacheState::Cold, mode.name);
    if (row == nullptr) continue;
    Tuning tuning{.cpu_seconds_per_gb = row->cpu_seconds_per_gb};
    if (mode.queue) {
      tuning = best_tuning(subject, mode, std::min<size_t>(comparison.rounds, 3),
                           [&] { on_progress(share, "tuning " + mode.name); });
    }
    rows[mode.name] =
        fmt::format("{:<16}{:>16.0f}{:>15.0f}{:>13}{:>7}\n", mode.name, row->speed.median * 1e9 * tuning.gain,
                    tuning.cpu_seconds_per_gb * 1e6, tuning.chunk_bytes, tuning.depth);
  }
  if (rows.empty()) {
    throw std::runtime_error(
        "a profile needs cold figures, and the file couldn't be evicted: give a folder on the drive");
  }
  std::string text =
      "weightlift-profile 1\n# mode          bytes_per_second  cpu_us_per_gb  chunk_bytes  depth\n";
  for (const auto& [mode, row] : rows) text += row;
  return text + "end\n";
}

}  // namespace weightlift::bench
