#pragma once

#include <cstdint>
#include <optional>

#include "memory/prefault.h"
#include "plan/plan.h"

namespace weightlift::detail {

// Chooses the chunks of one job whose destinations a helper faults in before they are read.
class PrefaultPolicy {
 public:
  // `batch` must outlive it.
  PrefaultPolicy(const Batch& batch, Cache cache);

  std::optional<Prefault> choose(const Chunk& chunk);

 private:
  const Batch& batch_;
  bool may_ask_;           // Only Cache::Auto may call mincore, which some sandboxes kill for.
  uint32_t samples_left_;  // Chunks to fault in only to learn whether the pages are huge.
};

}  // namespace weightlift::detail
