#include "comparison.h"

#include <algorithm>
#include <chrono>
#include <random>

#include <fmt/format.h>
#include <weightlift/buffer.h>

#include "check.h"
#include "modes/limit.h"
#include "small_pages.h"
#include "statistics.h"
#include "trial.h"

namespace weightlift::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeToAimFor{60};
// Reading the affordable bytes takes a tenth of this. Some mounts are a hundred times slower out of order.
constexpr std::chrono::seconds kLongestRun{2};
constexpr size_t kMostRounds = 9;

struct Cell {
  View view;
  CacheState state;
  const Mode* mode;
  Series series{};
  bool dropped = false;
};

Comparison::Speed speed_of(const std::vector<double>& bytes_per_second) {
  return {median(bytes_per_second) / 1e9, quantile(bytes_per_second, 0.25) / 1e9,
          quantile(bytes_per_second, 0.75) / 1e9};
}

class Contest {
 public:
  Contest(const Subject& subject, bool may_leave_out_slow)
      : subject_(subject),
        may_leave_out_slow_(may_leave_out_slow),
        shared_(must(Buffer::allocate(subject.size()))),
        small_pages_(subject.size()) {
    for (const View view : kViews) {
      for (const CacheState state : {CacheState::Cold, CacheState::Half, CacheState::Warm}) {
        for (const Mode& mode : all_modes()) {
          if (view == View::Fresh || mode.copies) cells_.push_back({view, state, &mode});
        }
      }
    }
  }

  // The states come in turn, which spares refilling the cache. Within one, the order is new each round.
  void run_round(const OnProgress& on_progress) {
    on_progress(0, "the drive's limit");
    run_limit();
    std::vector<Cell*> order(cells_.size());
    std::transform(cells_.begin(), cells_.end(), order.begin(), [](Cell& cell) { return &cell; });
    std::shuffle(order.begin(), order.end(), random_);
    std::sort(order.begin(), order.end(), [](Cell* a, Cell* b) { return a->state < b->state; });
    for (size_t i = 0; i < order.size(); ++i) {
      on_progress(static_cast<double>(i) / static_cast<double>(order.size()),
                  fmt::format("{}, {}", name_of(order[i]->state), order[i]->mode->name));
      if (!order[i]->dropped) run_cell(*order[i]);
    }
  }

  void forget_rounds() {
    for (Cell& cell : cells_) cell.series = {};
    if (limit_) limit_->forget_rounds();
  }

  Comparison results(size_t rounds) const {
    Comparison comparison{
        .bytes = subject_.size(), .rounds = rounds, .limit = {}, .rows = {}, .notes = notes_};
    if (limit_)
      comparison.limit = {limit_->tool(), limit_->best_depth(), speed_of(limit_->bytes_per_second())};
    for (const Cell& cell : cells_) {
      if (cell.dropped) continue;
      const Series& series = cell.series;
      comparison.rows.push_back(
          {cell.view, cell.state, cell.mode->name, speed_of(series.bytes_per_second),
           limit_ ? std::optional(median_ratio(series.bytes_per_second, limit_->bytes_per_second()))
                  : std::nullopt,
           median(series.cpu_seconds_per_gb), static_cast<uint64_t>(median(series.peak_bytes)),
           median(series.cached_share)});
    }
    return comparison;
  }

 private:
  void refuse_if_slow(double seconds) const {
    if (!may_leave_out_slow_ || std::chrono::duration<double>(seconds) < kLongestRun) return;
    throw std::runtime_error(fmt::format("a run took {:.1f} s, at {:.3f} GB/s: give --rounds to wait for it",
                                         seconds, static_cast<double>(subject_.size()) / seconds / 1e9));
  }

  void run_limit() {
    if (!limit_) return;
    try {
      limit_->run_round(subject_, [this](double seconds) { refuse_if_slow(seconds); });
    } catch (const std::runtime_error& error) {
      notes_.push_back(fmt::format("The drive's limit wasn't measured: {}.", error.what()));
      limit_.reset();
    }
  }

  void run_cell(Cell& cell) {
    const auto into = cell.view == View::Touched
                          ? Memory({shared_.data(), shared_.size()}, MemoryHint::HugePages)
                      : cell.view == View::Small ? small_pages_.memory()
                                                 : Memory();
    try {
      refuse_if_slow(run_trial(subject_, *cell.mode, cell.state, into, cell.series));
    } catch (const WrongBytes&) {
      throw;
    } catch (const StateNotReached& error) {
      notes_.push_back(fmt::format("The {} state wasn't reached, and is left out: {}.", name_of(cell.state),
                                   error.what()));
      for (Cell& other : cells_) other.dropped |= other.state == cell.state;
    } catch (const std::runtime_error& error) {
      notes_.push_back(fmt::format("{} is left out: {}.", cell.mode->name, error.what()));
      for (Cell& other : cells_) other.dropped |= other.mode == cell.mode;
    }
  }

  const Subject& subject_;
  bool may_leave_out_slow_;
  Buffer shared_;
  SmallPages small_pages_;
  std::vector<Cell> cells_;
  std::optional<Limit> limit_ = Limit();
  std::vector<std::string> notes_;
  std::mt19937 random_{1};
};

}  // namespace

const char* name_of(View view) {
  return view == View::Fresh ? "fresh" : view == View::Touched ? "touched" : "small";
}

const char* title_of(View view) {
  return view == View::Fresh     ? "As people use it: new memory, allocation included"
         : view == View::Touched ? "Into the same touched huge-page buffer"
                                 : "Into the same touched small pages, as from malloc";
}

const char* title_of(CacheState state) { return state == CacheState::Half ? "half cached" : name_of(state); }

const Comparison::Row* Comparison::find(View view, CacheState state, const std::string& mode) const {
  const auto found = std::find_if(rows.begin(), rows.end(), [&](const Row& row) {
    return row.view == view && row.state == state && row.mode == mode;
  });
  return found != rows.end() ? &*found : nullptr;
}

// A round is 96 runs and their preparation, which comes to about 72 cold read()s of the file.
uint64_t affordable_bytes(const std::string& path) {
  constexpr uint64_t kUnit = 2 << 20;
  constexpr double kSecondsPerRead = static_cast<double>(kTimeToAimFor.count()) / 5 / 72;
  uint64_t bytes = 0;
  for (const uint64_t sample_bytes : {kUnit, kLargestSample}) {
    const Subject sample(path, sample_bytes);
    const CacheState state = sample.prepare(CacheState::Cold) ? CacheState::Warm : CacheState::Cold;
    Series series;
    for (int run = 0; run < 3; ++run) run_trial(sample, mode_named("read"), state, {}, series);
    bytes = static_cast<uint64_t>(median(series.bytes_per_second) * kSecondsPerRead);
    if (bytes < 2 * kUnit) break;  // The larger sample would take too long.
  }
  return std::clamp<uint64_t>(bytes / kUnit * kUnit, kUnit, 1 << 30);
}

Comparison compare(const Subject& subject, std::optional<size_t> rounds, bool may_leave_out_slow,
                   const OnProgress& on_progress) {
  Contest contest(subject, may_leave_out_slow);
  const Clock::time_point start = Clock::now();
  size_t wanted = rounds.value_or(kMostRounds);
  for (size_t round = 0; round <= wanted; ++round) {
    contest.run_round([&](double share, const std::string& doing) {
      on_progress((static_cast<double>(round) + share) / static_cast<double>(wanted + 1), doing);
    });
    if (!rounds) {
      const auto affordable = static_cast<size_t>(kTimeToAimFor * (round + 1) / (Clock::now() - start));
      if (round == 0 && affordable < 2) return contest.results(1);
      wanted = std::max(round, std::clamp<size_t>(affordable, 1, kMostRounds + 1) - 1);
    }
    if (round == 0) contest.forget_rounds();
  }
  return contest.results(wanted);
}

}  // namespace weightlift::bench
