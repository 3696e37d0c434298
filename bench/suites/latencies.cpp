// Small cold reads: alone, scattered, and beside a bulk load. Each case checks a read against the file.

#include <fcntl.h>

#include <algorithm>
#include <functional>
#include <random>
#include <thread>

#include <fmt/format.h>
#include <weightlift/engine.h>

#include "check.h"
#include "modes/fio.h"
#include "statistics.h"
#include "suites/race.h"

namespace weightlift::bench {
namespace {

double time_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return seconds_since(start);
}

void check_read(const Subject& subject, uint64_t offset, std::span<const std::byte> loaded) {
  std::vector<std::byte> expected(loaded.size());
  if (const auto read = subject.open_file().read(offset, expected.data(), expected.size()); !read)
    throw std::runtime_error(read.error().message());
  if (!std::ranges::equal(loaded, expected)) throw WrongBytes("a small read is wrong");
}

// Runs each contender once a round, in a shuffled order, and returns the values of each.
std::vector<std::vector<double>> take_turns(benchmark::State& state,
                                            const std::vector<std::function<double()>>& contenders) {
  std::vector<std::vector<double>> values(contenders.size());
  std::vector<size_t> order;
  while (order.size() < contenders.size()) order.push_back(order.size());
  std::mt19937 random(1);
  while (state.KeepRunning()) {
    std::shuffle(order.begin(), order.end(), random);
    state.SetIterationTime(time_of([&] {
      for (const size_t turn : order) values[turn].push_back(contenders[turn]());
    }));
  }
  return values;
}

void blocking_read(benchmark::State& state, size_t bytes) {
  const Subject& subject = subject_of(kTwoGiB);
  const File file = subject.open_file();
  const UniqueFd direct = subject.open_descriptor(O_DIRECT);
  const Memory memory = touched_memory(kTwoGiB);
  Engine engine = must(Engine::create());
  std::mt19937_64 random(1);
  const auto median_of_many = [&](const auto& read) {
    std::vector<double> seconds(200);
    uint64_t offset = 0;
    for (double& each : seconds) {
      offset = random() % (kTwoGiB / bytes) * bytes;
      each = time_of([&] { read(offset); });
    }
    check_read(subject, offset, memory.first(bytes));
    return median(seconds);
  };
  const auto ours = [&](uint64_t offset) {
    must(engine.load(must(file.slice(offset, bytes)), memory.part(0, bytes)));
  };
  const auto bare = [&](uint64_t offset) {
    read_exactly(direct.get(), memory.first(bytes), offset, subject.path());
  };
  reach(subject, CacheState::Cold);
  const auto times =
      take_turns(state, {[&] { return median_of_many(ours); }, [&] { return median_of_many(bare); }});
  state.counters["ours_us"] = median(times[0]) * 1e6;
  state.counters["ours/pread"] = median_ratio(times[0], times[1]);
}

void scattered_rows(benchmark::State& state, size_t row_bytes) {
  constexpr size_t kRows = 32768;
  const Subject& subject = subject_of(kTwoGiB);
  const Memory memory = touched_memory(kTwoGiB);
  std::mt19937_64 random(1);
  double most_cached = 0;
  const auto ours = [&] {
    reach(subject, CacheState::Cold);
    const File file = subject.open_file();
    std::vector<Read> reads;
    reads.reserve(kRows);
    for (size_t row = 0; row < kRows; ++row)
      reads.push_back({file, 8 + random() % (kTwoGiB / row_bytes - 1) * row_bytes, row_bytes,
                       memory.part(row * row_bytes, row_bytes)});
    Engine engine = must(Engine::create());
    const double seconds = time_of([&] { must(must(engine.submit(reads)).wait()); });
    most_cached = std::max(most_cached, subject.cached_share().value_or(1) * kTwoGiB);
    check_read(subject, reads.front().offset, memory.first(row_bytes));
    return seconds;
  };
  const auto fio = [&](uint32_t depth) {
    return [&, depth] {
      return fio_random_seconds(subject, depth, kRows, row_bytes < 4096 ? 4096 : 8192).value();
    };
  };
  const auto times = take_turns(state, {ours, fio(64), fio(256)});
  state.counters["ours_ms"] = median(times[0]) * 1e3;
  state.counters["ours/fio64"] = median_ratio(times[0], times[1]);
  state.counters["ours/fio256"] = median_ratio(times[0], times[2]);
  state.counters["most_cached_MB"] = most_cached / 1e6;
}

// The size is that of one expert in a small mixture-of-experts model. The idle reads follow each other at
// once: after a pause, a virtual drive takes twice as long, which would flatter the ratio.
void high_beside_low(benchmark::State& state) {
  constexpr size_t kRead = 680 << 10;
  constexpr uint64_t kBulk = kTwoGiB / 2;
  const Subject& subject = subject_of(kTwoGiB);
  const File file = subject.open_file();
  const Memory memory = touched_memory(kTwoGiB);
  Engine engine = must(Engine::create());
  std::mt19937_64 random(1);
  const auto urgent_read = [&] {
    const uint64_t offset = random() % (kTwoGiB / kRead) * kRead;
    const std::vector<Read> reads{{file, offset, kRead, memory.part(kBulk, kRead)}};
    const double seconds =
        time_of([&] { must(must(engine.submit(reads, {.priority = Priority::High})).wait()); });
    check_read(subject, offset, memory.subspan(kBulk, kRead));
    return seconds;
  };
  const auto bulk = [&](Priority priority) {
    return must(engine.submit({{file, 0, kBulk, memory.part(0, kBulk)}}, {.priority = priority}));
  };
  const auto idle = [&] {
    std::vector<double> seconds(20);
    std::generate(seconds.begin(), seconds.end(), urgent_read);
    return median(seconds);
  };
  const auto busy = [&] {
    const Load load = bulk(Priority::Low);
    std::vector<double> seconds;
    do {
      std::this_thread::sleep_for(std::chrono::microseconds(5000 + random() % 5000));
      seconds.push_back(urgent_read());
    } while (load.progress().bytes_done < kBulk / 10 * 9 && !load.wait_for({}));
    must(load.wait());
    return median(seconds);
  };
  reach(subject, CacheState::Cold);
  const auto times = take_turns(state, {idle, busy, [&] { return must(bulk(Priority::Low).wait()).seconds; },
                                        [&] { return must(bulk(Priority::Normal).wait()).seconds; }});
  state.counters["idle_us"] = median(times[0]) * 1e6;
  state.counters["busy/idle"] = median_ratio(times[1], times[0]);
  state.counters["low/normal_speed"] = median_ratio(times[3], times[2]);
}

}  // namespace

void add_latencies() {
  for (const size_t bytes : {size_t{4096}, size_t{1} << 20U})
    add_benchmark(fmt::format("latency/blocking/{}", bytes), [=](auto& state) {
      blocking_read(state, bytes);
    })->Iterations(21);
  for (const size_t bytes : {size_t{256}, size_t{4096}})
    add_benchmark(fmt::format("latency/rows/{}", bytes), [=](auto& state) {
      scattered_rows(state, bytes);
    })->Iterations(21);
  add_benchmark("latency/high_beside_low", high_beside_low)->Iterations(21);
}

}  // namespace weightlift::bench
