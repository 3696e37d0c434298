#include "cached_copier.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "helpers.h"

namespace weightlift::python {
namespace {

using detail::Placeable;

constexpr uint64_t kStretchBytes = 2 << 20;
constexpr uint64_t kMostSamples = 8;
// The engine copies a long range as fast, and can be cancelled.
constexpr uint64_t kLongestRange = 64 << 20;
// It is quicker to copy runs that lie closer than this with all that is between them, as the engine does.
constexpr uint64_t kShortestStride = 512;
// The most that the engine reads on the caller's thread.
constexpr uint64_t kLargestRead = 1 << 20;

// How much one thread fills at a time. Two threads that fault in the same huge page would each clear one.
uint64_t share_of(uint64_t bytes) { return bytes > 4 << 20 ? 2 << 20 : 128 << 10; }

Result<Report> read_buffered(Engine& engine, const File& file, uint64_t offset, uint64_t size,
                             std::byte* to) {
  const Result<File> range = file.slice(offset, size);
  if (!range) return range.error();
  return engine.load(*range, {to, static_cast<size_t>(size)}, {.cache = Cache::Buffered});
}

// Calls `fill(begin, end)` for ranges that cover the part's bytes, on several threads. False if any call was.
template <typename Fill>
bool fill_in_shares(const Placeable& part, const std::byte* to, const Fill& fill) {
  const uint64_t share = share_of(part.bytes);
  const uint64_t lead = part.bytes > share ? reinterpret_cast<uintptr_t>(to) % share : 0;
  std::atomic<bool> failed = false;
  share_work(static_cast<size_t>((lead + part.bytes + share - 1) / share), [&](uint64_t number) {
    const uint64_t begin = std::max(number * share, lead) - lead;
    if (failed.load() || !fill(begin, std::min((number + 1) * share - lead, part.bytes))) failed.store(true);
  });
  return !failed.load();
}

std::optional<Report> copy_range(Engine& engine, const Placeable& part, std::byte* to) {
  std::optional<Report> first;
  const bool complete = fill_in_shares(part, to, [&](uint64_t begin, uint64_t end) {
    for (; begin < end; begin += kLargestRead) {
      Result<Report> report = read_buffered(engine, *part.file, part.offset + begin,
                                            std::min(end - begin, kLargestRead), to + begin);
      if (!report) return false;
      if (begin == 0) first = std::move(*report);
    }
    return true;
  });
  return complete ? first : std::nullopt;
}

// A read can't skip what lies between the runs, but a copy from a mapping can. The kernel makes that copy, so
// a file that has shrunk or a drive that fails gives an error, where memcpy would die of SIGBUS.
bool copy_runs_between(const Placeable& part, const std::byte* mapping, uint64_t begin, uint64_t end,
                       std::byte* to) {
  std::array<iovec, 256> runs{};
  const pid_t self = getpid();
  for (uint64_t run = begin / part.run_bytes; begin < end;) {
    const uint64_t start = begin;
    size_t count = 0;
    for (; count < runs.size() && begin < end; ++count, ++run) {
      const uint64_t within = begin - run * part.run_bytes;
      const std::byte* from = mapping + part.offset_of_run(run) + within;
      const auto size = static_cast<size_t>(std::min(part.run_bytes - within, end - begin));
      // The kernel would wait for each run in turn. A prefetch never faults.
      for (size_t line = 0; line < std::min<size_t>(size, 512); line += 64)
        __builtin_prefetch(from + line, 0, 2);
      runs[count] = {const_cast<std::byte*>(from), size};
      begin += size;
    }
    const iovec packed{to + start, static_cast<size_t>(begin - start)};
    if (process_vm_writev(self, runs.data(), count, &packed, 1, 0) != static_cast<ssize_t>(packed.iov_len))
      return false;
  }
  return true;
}

uint64_t end_in_file(const Placeable& part) {
  return part.offset_of_run(part.bytes / part.run_bytes - 1) + part.run_bytes;
}

std::optional<Report> copy_runs(Engine& engine, const Placeable& part, const std::byte* mapping,
                                std::byte* to) {
  const auto fill = [&](uint64_t begin, uint64_t end) {
    return copy_runs_between(part, mapping, begin, end, to);
  };
  if (!fill_in_shares(part, to, fill)) return std::nullopt;
  // If the file has shrunk, a mapping shows zeros in the rest of its last page. A read fails.
  std::byte last{};
  Result<Report> report = read_buffered(engine, *part.file, end_in_file(part) - 1, 1, &last);
  return report ? std::optional(std::move(*report)) : std::nullopt;
}

Result<File> stretch_of(const File& file, uint64_t number) {
  return file.slice(number * kStretchBytes, std::min(kStretchBytes, file.size() - number * kStretchBytes));
}

}  // namespace

std::optional<Memory> CachedCopier::copy(const Placeable& part) {
  const bool is_one_range = part.steps.empty();
  const bool suits =
      is_one_range ? part.bytes <= kLongestRange : part.steps.front().stride >= kShortestStride;
  if (part.bytes == 0 || !suits || end_in_file(part) > part.file->size() || !seems_cached(part))
    return std::nullopt;
  const std::byte* mapping = is_one_range ? nullptr : mapping_of(*part.file);
  if (!is_one_range && mapping == nullptr) return std::nullopt;

  const auto start = std::chrono::steady_clock::now();
  Memory memory = loader_->arena().allocate(static_cast<size_t>(part.bytes));
  std::byte* to = memory.buffer().data();
  Engine& engine = loader_->engine();
  std::optional<Report> report = without_gil(
      [&] { return is_one_range ? copy_range(engine, part, to) : copy_runs(engine, part, mapping, to); });
  if (!report) return std::nullopt;
  report->bytes = report->bytes_buffered = report->bytes_read = part.bytes;
  report->why_way = "it was in the page cache";
  report->seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  loader_->account_for(*report);
  return memory;
}

// One page speaks for its stretch: the middle one, since a direct load leaves the ends of its ranges cached.
bool CachedCopier::seems_cached(const Placeable& part) {
  const auto now = std::chrono::steady_clock::now();
  const uint64_t first = part.offset / kStretchBytes;
  const uint64_t span = (end_in_file(part) - 1) / kStretchBytes - first;
  const uint64_t samples = std::min(span + 1, kMostSamples);
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const std::pair key(part.file, first + (sample == 0 ? 0 : span * sample / (samples - 1)));
    const auto seen = seen_cached_.find(key);
    if (seen != seen_cached_.end() && now - seen->second < std::chrono::seconds(1)) continue;
    const File stretch = or_throw(stretch_of(*part.file, key.second));
    const File middle = or_throw(stretch.slice(stretch.size() / 2, 1));
    const Result<uint64_t> cached = without_gil([&] { return middle.cached_bytes(); });
    if (!cached || *cached == 0) return false;
    seen_cached_[key] = now;
  }
  return true;
}

const std::byte* CachedCopier::mapping_of(const File& file) {
  if (!mappings_.contains(&file)) {
    Result<Buffer> mapping = without_gil([&] { return Buffer::map(file); });
    mappings_.try_emplace(&file, mapping ? std::move(*mapping) : Buffer());
  }
  return mappings_.at(&file).data();
}

void CachedCopier::fetch_around(const Placeable& part) {
  const File stretch = or_throw(stretch_of(*part.file, part.offset / kStretchBytes));
  const Result<Mapped> mapped = without_gil([&] { return loader_->engine().map(stretch); });
  if (!mapped) return;
  wait_for(mapped->load.fence());
  if (const Result<Report> report = mapped->load.wait())
    loader_->account_for({.bytes_read = report->bytes_read, .fallbacks = {}, .requests = report->requests});
}

}  // namespace weightlift::python
