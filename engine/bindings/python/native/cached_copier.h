#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "loader.h"

namespace weightlift::python {

// Copies parts of files out of the page cache, on the calling thread and its helpers. That takes a few
// microseconds, where a load that goes through the engine's scheduler takes tens.
//
// The GIL guards it, and its calls release that while they work. The parts' files must outlive it.
class CachedCopier {
 public:
  explicit CachedCopier(Loader& loader) : loader_(&loader) {}

  // Empty if the part doesn't seem to be cached, or is better left to the engine, as any failure is.
  std::optional<Memory> copy(const detail::Placeable& part);

  // Brings the part's surroundings into the page cache, as a fault in a mapping would.
  void fetch_around(const detail::Placeable& part);

 private:
  bool seems_cached(const detail::Placeable& part);
  const std::byte* mapping_of(const File& file);

  Loader* loader_;
  // When each stretch of a file was last seen in the cache. If that is wrong by now, a copy is only slower.
  std::map<std::pair<const File*, uint64_t>, std::chrono::steady_clock::time_point> seen_cached_;
  std::map<const File*, Buffer> mappings_;  // Empty for a file that can't be mapped.
};

}  // namespace weightlift::python
