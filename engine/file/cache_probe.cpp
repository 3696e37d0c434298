#include "file/cache_probe.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/alignment.h"
#include "file/open_file.h"

namespace weightlift::detail {
namespace {

// Looking at every page of a chunk would cost a tenth as much as copying it.
constexpr uint64_t kSamples = 3;
constexpr uint64_t kMostPagesSeenWhole = 32;
// Each miss is a seek on a rotating disk, so after a few, only one chunk in 33 is asked about.
constexpr uint32_t kLongestBackOff = 5;

// Address space only: no page is ever touched through it.
std::byte* map(int fd, uint64_t offset, size_t size) {
  void* mapping = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE, fd, static_cast<off_t>(offset));
  return mapping == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapping);
}

bool all_resident(std::byte* start, uint64_t pages, uint64_t page_bytes) {
  std::array<unsigned char, kMostPagesSeenWhole> states{};
  return mincore(start, static_cast<size_t>(pages * page_bytes), states.data()) == 0 &&
         std::all_of(states.data(), states.data() + pages, [](unsigned state) { return (state & 1U) != 0; });
}

}  // namespace

CacheProbe::CacheProbe(const OpenFile& file, int fd, uint64_t begin, uint64_t end)
    : file_(file),
      fd_(fd),
      page_(static_cast<uint64_t>(sysconf(_SC_PAGESIZE))),
      mapped_from_(align_down(begin, page_)) {
  if (end - mapped_from_ > SIZE_MAX / 16) return;  // A 32-bit process needs its address space.
  mapped_bytes_ = static_cast<size_t>(end - mapped_from_);
  mapping_ = map(fd, mapped_from_, mapped_bytes_);
}

CacheProbe::~CacheProbe() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_bytes_);
}

bool CacheProbe::is_surely_cached(uint64_t begin, uint64_t end) {
  return mapping_ != nullptr && honest_.value_or(true) && mincore_has(begin, end) && mincore_is_honest();
}

bool CacheProbe::is_surely_cached_now(const OpenFile& file, uint64_t begin, uint64_t end) {
#ifndef WEIGHTLIFT_ANDROID_POLICY
  // cachestat (Linux 6.5) is one call where mincore needs six. Only its yes is trusted: on overlayfs it sees
  // nothing.
  constexpr long kCachestat = 451;  // On every architecture but Alpha and MIPS, where it fails.
  const std::array<uint64_t, 2> range{begin, end - begin};
  std::array<uint64_t, 5> counts{};
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  if (syscall(kCachestat, file.own.buffered, range.data(), counts.data(), 0) == 0 &&
      counts[0] == (end - 1) / page - begin / page + 1) {
    return true;
  }
#endif
  return CacheProbe(file, file.own.buffered, begin, end).is_surely_cached(begin, end);
}

bool CacheProbe::is_cached(uint64_t begin, uint64_t end) {
  if (is_surely_cached(begin, end)) return true;
  if (mapping_ != nullptr && honest_.value_or(true)) return false;
  if (file_.own.direct < 0 || file_.direct_refusal() != 0) return false;  // Readahead is on.
  if (to_skip_ > 0) {
    --to_skip_;
    return false;
  }
  if (reads_without_waiting(begin + (end - begin) / 2) && reads_without_waiting(begin) &&
      reads_without_waiting(end - 1)) {
    misses_ = 0;
    return true;
  }
  to_skip_ = 1U << std::min(misses_++, kLongestBackOff);
  return false;
}

void CacheProbe::drop_fetched_pages() {
  for (const uint64_t offset : fetched_) {
    char byte = 0;
    if (pread(fd_, &byte, 1, static_cast<off_t>(offset)) != 1) continue;
    const uint64_t unit = std::max(page_, file_.block);
    posix_fadvise(fd_, static_cast<off_t>(align_down(offset, unit)), static_cast<off_t>(unit),
                  POSIX_FADV_DONTNEED);
  }
  fetched_.clear();
}

bool CacheProbe::mincore_has(uint64_t begin, uint64_t end) const {
  const uint64_t first = (begin - mapped_from_) / page_;
  const uint64_t pages = (end - 1 - mapped_from_) / page_ - first + 1;
  if (pages <= kMostPagesSeenWhole) return all_resident(mapping_ + first * page_, pages, page_);
  for (uint64_t sample = 0; sample < kSamples; ++sample) {
    if (!all_resident(mapping_ + (first + (pages - 1) * sample / (kSamples - 1)) * page_, 1, page_))
      return false;
  }
  return true;
}

// A page far past the end of the file can't be cached.
bool CacheProbe::mincore_is_honest() {
  if (!honest_) {
    std::byte* beyond = map(fd_, align_up(file_.size, page_) + (1 << 30), static_cast<size_t>(page_));
    honest_ = beyond != nullptr && !all_resident(beyond, 1, page_);
    if (beyond != nullptr) munmap(beyond, static_cast<size_t>(page_));
  }
  return *honest_;
}

bool CacheProbe::reads_without_waiting([[maybe_unused]] uint64_t offset) {
#if defined(RWF_NOWAIT) && !defined(WEIGHTLIFT_ANDROID_POLICY)
  char byte = 0;
  const iovec one_byte{&byte, 1};
  // A fast drive can answer before the call returns, so see also whether this thread has read any block.
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_THREAD, &before);
  const ssize_t count = preadv2(fd_, &one_byte, 1, static_cast<off_t>(offset), RWF_NOWAIT);
  const bool must_wait = count < 0 && errno == EAGAIN;
  getrusage(RUSAGE_THREAD, &after);
  if (!must_wait && after.ru_inblock == before.ru_inblock) return count == 1;
  fetched_.push_back(offset);
#endif
  return false;
}

}  // namespace weightlift::detail
