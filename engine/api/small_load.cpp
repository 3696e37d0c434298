#include "api/small_load.h"

#include <unistd.h>

#include "base/access.h"
#include "fence/fence_source.h"
#include "file/cache_probe.h"
#include "file/open_file.h"
#include "memory/host_memory.h"

namespace weightlift::detail {

std::optional<Report> try_small_load(const File& file, const Destination& destination,
                                     const LoadOptions& options) {
  constexpr uint64_t kLargest = 1 << 20;
  const Clock::time_point start = Clock::now();
  const uint64_t size = file.size();
  if (size == 0 || size > kLargest || options.cache != Cache::Auto || options.observer != nullptr) return {};
  if (!options.wait_for.empty() || Access::dma_buf(destination)) return {};
  const Access::Place place = Access::place(destination);
  const auto& buffer = Access::part(destination);
  if (place.memory == nullptr || !fits(place.offset, size, place.size)) return {};
  if (buffer && buffer->memory->lost_in_fork()) return {};

  // A file with no direct I/O takes the ordinary way too, which reports that.
  const OpenFile& open = *Access::open_file(file);
  const uint64_t base = Access::base(file);
  if (open.own.direct < 0 || !CacheProbe::is_surely_cached_now(open, base, base + size)) return {};
  const ssize_t count = pread(open.own.buffered, place.memory + place.offset, static_cast<size_t>(size),
                              static_cast<off_t>(base));
  if (count != static_cast<ssize_t>(size)) return {};

  Report report;
  report.bytes = report.bytes_buffered = report.bytes_read = size;
  report.seconds = report.block_seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return report;
}

}  // namespace weightlift::detail
