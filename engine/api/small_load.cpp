#include "api/small_load.h"

#include <unistd.h>

#include <algorithm>

#include "base/access.h"
#include "file/cache_probe.h"
#include "file/read_now.h"
#include "memory/buffer_part.h"
#include "schedule/cache_filling.h"
#include "schedule/ledger.h"

namespace weightlift::detail {
namespace {

// A read that the device never hears of would escape a depth that the caller has given, and a Low one would
// overtake the loads that wait.
bool may_bypass_device(const LoadOptions& options, const Limits& limits) {
  return limits.most_bytes_in_flight != 0 && options.priority != Priority::Low;
}

enum class SmallRead { None, Cached, Buffered, Direct };

SmallRead choose_read(const OpenFile& file, Extent range, const LoadOptions& options, const Limits& limits) {
  const bool may_reach_device = may_bypass_device(options, limits);
  // A buffered read is the same call whatever is cached, so it needn't ask unless it might disturb the
  // device.
  if (options.cache == Cache::Buffered && file.storage.seeks == Seeks::Cheap && may_reach_device)
    return SmallRead::Buffered;
  const std::optional<bool> cached =
      options.cache != Cache::Direct ? is_all_cached(file, range.offset, range.offset + range.length) : false;
  if (!cached) return SmallRead::None;
  if (*cached) return SmallRead::Cached;
  const bool may_be_direct = options.cache == Cache::Auto || options.cache == Cache::Direct;
  return may_be_direct && may_reach_device && file.suits_direct_reads() ? SmallRead::Direct : SmallRead::None;
}

bool read_directly(const OpenFile& file, uint64_t offset, std::span<std::byte> into, HostMemory* memory) {
  if (memory != nullptr) memory->hide_from_children();
  const bool complete = read_in_place(file.own.direct, file.storage.block, offset, into);
  if (memory != nullptr) memory->show_to_children();
  return complete;
}

}  // namespace

std::optional<Report> load_on_this_thread(const File& file, const Destination& destination,
                                          const LoadOptions& options, const Limits& limits) {
  const Time start = std::chrono::steady_clock::now();
  const uint64_t size = file.size();
  if (size == 0 || size > std::min<uint64_t>(kLargestSmallRead, limits.chunk_bytes)) return {};
  if (options.observer != nullptr || options.tracer != nullptr) return {};
  if (!options.wait_for.empty() || Access::dma_buf(destination) || concerns_a_mapping(destination)) return {};
  const Access::Place place = Access::place(destination);
  const auto& buffer = Access::part(destination);
  if (place.memory == nullptr || !fits(place.offset, size, place.size)) return {};
  if (buffer && buffer->memory->lost_in_fork()) return {};

  // A file with no direct I/O goes to the scheduler too, which reports that. So does a parked one.
  const OpenFile& open = *Access::open_file(file);
  if ((options.cache == Cache::Buffered ? open.own.buffered : open.own.direct) < 0 || open.is_parked())
    return {};
  const uint64_t base = Access::base(file);
  const std::span into(place.memory + place.offset, static_cast<size_t>(size));
  const SmallRead kind = choose_read(open, {base, size}, options, limits);
  if (kind == SmallRead::None) return {};
  const bool cached = kind == SmallRead::Cached;
  const bool buffers = kind != SmallRead::Direct;
  if (kind == SmallRead::Buffered && !open.reads_ahead()) open.set_readahead(true);
  const bool complete =
      buffers
          ? pread(open.own.buffered, into.data(), into.size(), static_cast<off_t>(base)) == std::ssize(into)
          : Access::hint(destination) != MemoryHint::Unpinnable &&
                read_directly(open, base, into, buffer ? buffer->memory.get() : nullptr);
  if (!complete) return {};

  Report report;
  report.bytes = report.bytes_read = report.largest_request_bytes = size;
  (buffers ? report.bytes_buffered : report.bytes_in_place) = size;
  report.requests = 1;
  report.queue = Queue::Pool;
  report.storage = open.storage.name;
  report.why_way = cached ? kWasCached : "it is one read";
  report.seconds = report.block_seconds = seconds_between(start, std::chrono::steady_clock::now());
  (cached ? report.copy_seconds : report.storage_seconds) = report.seconds;
  return report;
}

}  // namespace weightlift::detail
