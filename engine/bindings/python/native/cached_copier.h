#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>

#include "loader.h"

namespace weightlift::python {

// Copies parts of files out of the page cache, on the calling thread and its helpers. That starts in a few
// microseconds, where a load that goes through the engine's scheduler takes tens.
//
// The GIL guards it, and its calls release that while they work. The parts' files must outlive it.
class CachedCopier {
 public:
  explicit CachedCopier(Loader& loader) : loader_(&loader) {}

  // Whether the part seems to be cached, and isn't better left to the engine.
  bool would_copy(const detail::Placeable& part);

  // For such a part. After a failure, leave it to the engine, which tells the cause.
  bool copy(const detail::Placeable& part, std::byte* to);

  // Brings the part's surroundings into the page cache, as a fault in a mapping would.
  void fetch_around(const detail::Placeable& part);

 private:
  bool seems_cached(const detail::Placeable& part);
  bool copy_range(const detail::Placeable& part, std::byte* to, Report& report) const;
  bool copy_runs(const detail::Placeable& part, std::byte* to, Report& report);
  std::span<const std::byte> mapping_of(const File& file);

  Loader* loader_;
  // When each stretch of a file was last seen in the cache. If that is wrong by now, a copy is only slower.
  std::map<std::pair<const File*, uint64_t>, std::chrono::steady_clock::time_point> seen_cached_;
  uint64_t cached_in_a_row_ = 0;
  std::map<const File*, Buffer> mappings_;  // Empty for a file that can't be mapped.
};

}  // namespace weightlift::python
