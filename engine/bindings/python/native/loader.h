#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <optional>
#include <set>

#include <weightlift/engine.h>

#include "arena.h"
#include "common/placement.h"
#include "interpreter.h"

namespace weightlift::python {

// Bytes of a file, as _parts.py gives them: the file, an offset, the bytes in a run, a count and a stride for
// each level of repetition from the innermost on, and the alignment that their memory needs.
using Steps = std::vector<std::pair<uint64_t, uint64_t>>;
using Region = std::tuple<const File*, uint64_t, uint64_t, Steps, uint64_t>;

// Valid while the region's file is.
detail::Placeable part_for(const Region& region);

// The sum of some loads' reports.
struct Tally {
  void add(const Report& report);

  Report total;
  std::optional<std::chrono::steady_clock::time_point> began;
};

// What the loads of one call or one handle have in common. It works only in the process that made it, and the
// GIL guards it. Python keeps its engine and its tally alive.
class Loader {
 public:
  Loader(Engine& engine, Cache cache, bool maps, Tally* tally)
      : engine_(&engine), cache_(cache), maps_(maps), tally_(tally) {}

  Engine& engine() const { return *engine_; }
  Cache cache() const { return cache_; }
  bool maps() const { return maps_; }
  const std::shared_ptr<Arena>& arena() const { return arena_; }

  // Adds the report to the tally, and logs the fallbacks that are new. That runs Python code, so other
  // threads may run meanwhile.
  void account_for(const Report& report);

 private:
  Engine* engine_;
  Cache cache_;
  bool maps_;
  Tally* tally_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  std::set<std::string> logged_;
};

}  // namespace weightlift::python
