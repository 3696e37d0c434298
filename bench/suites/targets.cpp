// A cold 2 GiB load on each queue, against fio. The file is made in the current folder.

#include <map>
#include <vector>

#include <benchmark/benchmark.h>
#include <weightlift/engine.h>

#include "check.h"
#include "fio.h"
#include "meter.h"
#include "statistics.h"
#include "subject.h"

namespace weightlift::bench {
namespace {

using Series = std::map<std::string, std::vector<double>>;

// From before the file is opened, so the engine's start and the allocation count.
double load_cold(const Subject& subject, Queue queue, const std::string& name, Series& series) {
  subject.evict();
  if (subject.cached_share() > 0)
    throw std::runtime_error("the file can't be evicted: run in a folder on a drive");
  reclaim_from_host(subject.size());
  const Meter meter;
  Engine engine = must(Engine::create({.queue = queue}));
  const Loaded loaded = must(engine.load(must(File::open(subject.path()))));
  const Cost cost = meter.read();
  subject.verify({loaded.buffer.data(), loaded.buffer.size()}, name);
  const auto size = static_cast<double>(subject.size());
  series[name].push_back(size / cost.seconds);
  series[name + "_extra_MiB"].push_back((static_cast<double>(cost.peak_bytes) - size) / (1 << 20));
  series[name + "_cached_%"].push_back(100 * subject.cached_share());
  return cost.seconds;
}

void cold_load(benchmark::State& state) {
  const TemporaryFile file(".", (uint64_t{2} << 30) + 1234);
  const Subject subject(file.path());
  Series series;
  const auto round = [&] {
    for (const uint32_t depth : {8U, 32U, 128U}) {
      const std::optional<double> speed = fio_speed(subject, depth);
      if (!speed) throw std::runtime_error("fio didn't run: install it");
      series["fio" + std::to_string(depth)].push_back(*speed);
    }
    const bool uring_first = series["uring"].size() % 2 == 0;
    double seconds = 0;
    for (const bool uring : {uring_first, !uring_first}) {
      seconds += load_cold(subject, uring ? Queue::Uring : Queue::Pool, uring ? "uring" : "pool", series);
    }
    return seconds;
  };
  round();
  series.clear();
  while (state.KeepRunning()) state.SetIterationTime(round());

  const std::vector<double> limit =
      std::max({series["fio8"], series["fio32"], series["fio128"]},
               [](const auto& a, const auto& b) { return median(a) < median(b); });
  for (const std::string fio : {"fio8", "fio32", "fio128"})
    state.counters[fio + "_GB/s"] = median(series[fio]) / 1e9;
  for (const std::string name : {"uring", "pool"}) {
    state.counters[name + "_GB/s"] = median(series[name]) / 1e9;
    state.counters[name + "/fio"] = median_ratio(series[name], limit);
    for (const char* worst : {"_extra_MiB", "_cached_%"})
      state.counters[name + worst] = quantile(series[name + worst], 1);
  }
}
BENCHMARK(cold_load)->Iterations(15)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace weightlift::bench
