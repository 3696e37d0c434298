// One mode at a time, over one setting. For comparing modes, pass --benchmark_repetitions and
// --benchmark_enable_random_interleaving.

#include <fmt/format.h>

#include "comparison.h"
#include "statistics.h"
#include "suites/batches.h"
#include "suites/suite.h"
#include "trial.h"

namespace weightlift::bench {
namespace {

constexpr uint64_t kSweepBytes = 512 << 20;

void add_case(const std::string& name, uint64_t bytes, CacheState cache, View view,
              const std::function<Mode(const Subject&)>& make_mode) {
  const auto body = [=](benchmark::State& state) {
    const Subject& subject = subject_of(bytes);
    const Mode mode = make_mode(subject);
    Series series;
    while (state.KeepRunning()) {
      const auto into = view == View::Touched ? touched_memory(bytes) : Memory();
      state.SetIterationTime(run_trial(subject, mode, cache, into, series));
    }
    state.counters["GB/s"] = median(series.bytes_per_second) / 1e9;
    state.counters["cpu_s/GB"] = median(series.cpu_seconds_per_gb);
    state.counters["peak_MiB"] = median(series.peak_bytes) / (1 << 20);
  };
  add_benchmark(name, body)->Iterations(bytes > kTwoGiB ? 3 : bytes > 16 << 20 ? 5 : 51);
}

void add_tuning(const std::string& sweep, size_t value, const char* mode, const Options& options) {
  add_case(fmt::format("{}/{}/{}", sweep, mode, value), kSweepBytes, CacheState::Cold, View::Fresh,
           [=](const Subject&) { return tuned(mode_named(mode), options); });
}

}  // namespace

void add_mode_suite() {
  for (const View view : {View::Fresh, View::Touched}) {
    for (const CacheState cache : {CacheState::Cold, CacheState::Half, CacheState::Warm}) {
      for (const Mode& mode : all_modes()) {
        if (view == View::Touched && !mode.copies) continue;
        add_case(fmt::format("modes/{}/{}/{}", name_of(view), name_of(cache), mode.name), kSweepBytes, cache,
                 view, [mode](const Subject&) { return mode; });
      }
    }
  }
}

void add_sweeps() {
  for (const char* mode : {"uring-direct", "pool-direct"}) {
    for (size_t chunk = 32 << 10; chunk <= 32 << 20; chunk *= 4)
      add_tuning("chunk", chunk, mode, {.chunk_bytes = chunk});
  }
  for (uint32_t depth = 1; depth <= 256; depth *= 2)
    add_tuning("depth", depth, "uring-direct", {.depth = depth});
  for (uint32_t threads = 1; threads <= 64; threads *= 2) {
    add_tuning("threads", threads, "pool-direct", {.depth = 2 * threads, .threads = threads});
  }
  for (const char* mode : {"read", "auto"}) {
    for (uint64_t bytes = 4096; bytes <= uint64_t{8} << 30; bytes *= 8) {
      add_case(fmt::format("size/{}/{}", mode, bytes), bytes, CacheState::Cold, View::Fresh,
               [=](const Subject&) { return mode_named(mode); });
    }
  }
  for (size_t reads = 10; reads <= 1'000'000; reads *= 10) {
    add_case(fmt::format("batch/shuffled/{}", reads), kSweepBytes, CacheState::Cold, View::Touched,
             [=](const Subject& subject) { return shuffled_batch(subject, reads); });
  }
  for (const size_t columns : {2U, 8U, 128U}) {
    add_case(fmt::format("batch/columns/{}", columns), kSweepBytes, CacheState::Cold, View::Touched,
             [=](const Subject&) { return column_batch(8192, columns); });
  }
}

}  // namespace weightlift::bench
