#include "modes/modes.h"

#include <algorithm>

#include <weightlift/engine.h>

#include "check.h"
#include "modes/baselines.h"

namespace weightlift::bench {
namespace {

// The engine's start and end count, as they do for a program that loads one model.
Mode engine_mode(std::string name, const Options& options, Cache cache) {
  const auto load = [=](const Subject& subject, Memory into) -> Delivery {
    Engine engine = must(Engine::create(options));
    if (into.empty()) {
      const auto buffer =
          std::make_shared<Buffer>(must(engine.load(subject.open_file(), {.cache = cache})).buffer);
      return {{buffer->data(), buffer->size()}, buffer};
    }
    must(engine.load(subject.open_file(), into.part(0, into.size()), {.cache = cache}));
    return {into, nullptr};
  };
  return {.name = std::move(name), .load = load, .queue = options.queue, .cache = cache};
}

Delivery fill_mapping(const Subject& subject) {
  Engine engine = must(Engine::create());
  Mapped mapped = must(engine.map(subject.open_file()));
  must(mapped.load.wait());
  const auto buffer = std::make_shared<Buffer>(std::move(mapped.buffer));
  return {{buffer->data(), buffer->size()}, buffer};
}

}  // namespace

const std::vector<Mode>& all_modes() {
  static const std::vector<Mode> modes{
      {"read", load_by_read},
      {"mmap-copy", load_by_mmap_and_copy},
      {"mmap-touch", [](const Subject& subject, std::span<std::byte>) { return map_and_touch(subject); },
       false},
      {"striped-pool", load_by_striped_pool},
      engine_mode("pool-buffered", {.queue = Queue::Pool}, Cache::Buffered),
      engine_mode("pool-direct", {.queue = Queue::Pool}, Cache::Direct),
      engine_mode("uring-buffered", {.queue = Queue::Uring}, Cache::Buffered),
      engine_mode("uring-direct", {.queue = Queue::Uring}, Cache::Direct),
      engine_mode("streams", {}, Cache::Buffered),
      engine_mode("keep", {}, Cache::Keep),
      {"mapping", [](const Subject& subject, Memory) { return fill_mapping(subject); }, false},
      engine_mode("auto", {}, Cache::Auto),
  };
  return modes;
}

const Mode& mode_named(std::string_view name) {
  const auto found = std::find_if(all_modes().begin(), all_modes().end(),
                                  [&](const Mode& mode) { return mode.name == name; });
  if (found == all_modes().end()) throw std::invalid_argument("there is no mode " + std::string(name));
  return *found;
}

Mode tuned(const Mode& mode, Options options) {
  options.queue = mode.queue.value();
  return engine_mode(mode.name, options, mode.cache);
}

}  // namespace weightlift::bench
