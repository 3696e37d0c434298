// Whether the defaults keep up with a plain read, and with the best fixed settings, on whatever storage the
// file is on. Each run has a new engine, so it pays for all its learning, unless its label says otherwise.

#include <fmt/format.h>
#include <weightlift/engine.h>

#include "check.h"
#include "small_pages.h"
#include "suites/race.h"

namespace weightlift::bench {
namespace {

// As a sandbox passes it: with no O_DIRECT, and not to be opened again.
Mode through_bare_descriptor() {
  const auto load = [](const Subject& subject, Memory into) -> Delivery {
    const File whole = must(File::adopt(subject.open_descriptor(), {.reopen = false}));
    must(must(Engine::create()).load(must(whole.slice(0, subject.size())), into.part(0, into.size())));
    return {into, nullptr};
  };
  return {.name = "bare", .load = load};
}

Mode on_one_engine() {
  const auto load = [engine = std::make_shared<Engine>(must(Engine::create()))](const Subject& subject,
                                                                                Memory into) {
    must(engine->load(subject.open_file(), into.part(0, into.size())));
    return Delivery{into, nullptr};
  };
  return {.name = "remembered", .load = load};
}

void against_read(benchmark::State& state) {
  const SmallPages small(kTwoGiB);
  const Race race(state, CacheState::Cold,
                  {{"read", mode_named("read"), small.memory()},
                   {"in-place", mode_named("auto"), touched_memory(kTwoGiB)},
                   {"staged", mode_named("auto"), small.memory()},
                   {"remembered", on_one_engine(), small.memory()},
                   {"buffered", mode_named("streams"), small.memory()},
                   {"bare", through_bare_descriptor(), small.memory()}});
  for (const char* label : {"in-place", "staged", "remembered", "buffered", "bare"})
    race.show_ratios(label, {"read"});
}

void against_fixed_settings(benchmark::State& state, Memory into) {
  std::vector<Entrant> entrants{{"auto", mode_named("auto"), into}};
  std::vector<std::string> fixed;
  for (const auto& [mebibytes, depth] : {std::pair(1U, 128U), {2U, 96U}, {4U, 32U}, {4U, 64U}, {8U, 24U}}) {
    const Options options{.chunk_bytes = size_t{mebibytes} << 20U,
                          .depth = depth,
                          .threads = depth,
                          .staging_bytes = 256 << 20};
    entrants.push_back({fixed.emplace_back(fmt::format("{}x{}MiB", depth, mebibytes)),
                        tuned(mode_named("auto"), options), into});
  }
  Race(state, CacheState::Cold, entrants).show_ratios("auto", fixed);
}

void into_memfd(benchmark::State& state) {
  const auto load = [](const Subject& subject, Memory /*unused*/) -> Delivery {
    const auto buffer = std::make_shared<Buffer>(must(Buffer::allocate_memfd(subject.size())));
    must(must(Engine::create()).load(subject.open_file(), *buffer));
    return {{buffer->data(), buffer->size()}, buffer};
  };
  Race(state, CacheState::Cold,
       {fresh("auto"), {"memfd", {.name = "memfd", .load = load, .queue = Queue::Auto}}})
      .show_ratios("memfd", {"auto"});
}

}  // namespace

void add_storage() {
  add_benchmark("storage/read", against_read)->Iterations(kRounds);
  add_benchmark("storage/fixed/in_place", [](benchmark::State& state) {
    against_fixed_settings(state, touched_memory(kTwoGiB));
  })->Iterations(kRounds);
  add_benchmark("storage/fixed/staged", [](benchmark::State& state) {
    against_fixed_settings(state, SmallPages(kTwoGiB).memory());
  })->Iterations(kRounds);
  add_benchmark("storage/memfd", into_memfd)->Iterations(21);
}

}  // namespace weightlift::bench
