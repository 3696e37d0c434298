#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "subject.h"

namespace weightlift::bench {

enum class View {
  Fresh,    // Each mode as people use it, allocation included.
  Touched,  // Every mode into one and the same buffer, which has been written before.
  Small,    // As Touched, into small pages that don't line up with the file, as malloc gives.
};
inline constexpr std::array kViews{View::Fresh, View::Touched, View::Small};

const char* name_of(View view);
const char* title_of(View view);
const char* title_of(CacheState state);

// Every mode, in every cache state and view that could be had. Figures are medians over the rounds.
struct Comparison {
  struct Speed {
    double median = 0;  // GB/s.
    double low = 0;     // The quartiles.
    double high = 0;
  };
  struct Row {
    View view;
    CacheState state;
    std::string mode;
    Speed speed;
    std::optional<double> share_of_limit;  // The median of each round's ratio.
    double cpu_seconds_per_gb;
    uint64_t peak_bytes;
    double cached_share;
  };
  struct DriveLimit {
    std::string tool;
    uint32_t depth;
    Speed speed;
  };

  uint64_t bytes = 0;
  size_t rounds = 0;
  std::optional<DriveLimit> limit;
  std::vector<Row> rows;           // By view, then state.
  std::vector<std::string> notes;  // What was left out, and why.

  const Row* find(View view, CacheState state, const std::string& mode) const;
};

// Called before each run, with the share of the work that is done. It may throw, to stop.
using OnProgress = std::function<void(double share, const std::string& doing)>;

// How much of a file to measure for a comparison to take about a minute, judging by a sample of it.
inline constexpr uint64_t kLargestSample = 32 << 20;
uint64_t affordable_bytes(const std::string& path);

// Runs a warm-up round and then `rounds` more, or if that is empty as many as fit in about a minute. On
// storage so slow that only one does, that one counts. With `may_leave_out_slow`, a mode is left out, with a
// note, once it has taken seconds for a run.
Comparison compare(const Subject& subject, std::optional<size_t> rounds, bool may_leave_out_slow,
                   const OnProgress& on_progress);

}  // namespace weightlift::bench
