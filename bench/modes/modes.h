#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <weightlift/options.h>
#include <weightlift/read.h>

#include "subject.h"

namespace weightlift::bench {

// The caller's memory, and what the caller would say of it.
struct Memory : std::span<std::byte> {
  Memory() = default;
  Memory(std::span<std::byte> bytes, MemoryHint kind = MemoryHint::Unknown) : span(bytes), hint(kind) {}

  Destination part(size_t offset, size_t length) const { return {data() + offset, length, hint}; }

  MemoryHint hint = MemoryHint::Unknown;
};

// A file's bytes in memory. Whatever holds them is freed only after the timing.
struct Delivery {
  std::span<const std::byte> bytes;
  std::shared_ptr<void> owner;
  std::function<void()> collect{};  // Set if they arrive elsewhere, or in another order: it puts them there.
};

// One way to load a file, from opening it on. It throws if it can't be had here.
struct Mode {
  std::string name;
  // Into the memory given or, if that is empty, into new memory of the kind that this mode's users allocate.
  std::function<Delivery(const Subject&, Memory)> load;
  bool copies = true;  // Otherwise it can't take memory.
  // Set for the engine's modes that copy.
  std::optional<Queue> queue{};
  Cache cache = Cache::Auto;
};

// The baselines first, and `auto` last.
const std::vector<Mode>& all_modes();
const Mode& mode_named(std::string_view name);

// One of the engine's modes, with other settings.
Mode tuned(const Mode& mode, Options options);

}  // namespace weightlift::bench
