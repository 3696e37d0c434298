#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace weightlift::detail {

class OpenFile;

// Guesses whether ranges of a file are in the page cache, from a few of their pages and without waiting for
// the drive. A wrong guess costs only time. For one thread at a time.
//
// It asks mincore, which unlike cachestat also works on old kernels, on overlayfs and in an Android app. But
// of a file that the process neither owns nor may write, mincore says that all is cached. Then it asks with
// RWF_NOWAIT reads, which tell the truth but fetch each page that they miss.
class CacheProbe {
 public:
  // For ranges within [begin, end). `fd` is the file's buffered descriptor.
  CacheProbe(const OpenFile& file, int fd, uint64_t begin, uint64_t end);
  CacheProbe(const CacheProbe&) = delete;
  CacheProbe& operator=(const CacheProbe&) = delete;
  ~CacheProbe();

  bool is_cached(uint64_t begin, uint64_t end);

  // For one question about a file that has its own descriptors. It fetches nothing, and says no if it can't
  // tell.
  static bool is_surely_cached_now(const OpenFile& file, uint64_t begin, uint64_t end);

  bool fetched_pages() const { return !fetched_.empty(); }
  // Waits for those pages, and drops them from the cache again.
  void drop_fetched_pages();

 private:
  bool is_surely_cached(uint64_t begin, uint64_t end);
  bool mincore_has(uint64_t begin, uint64_t end) const;
  bool mincore_is_honest();
  bool reads_without_waiting(uint64_t offset);

  const OpenFile& file_;
  int fd_;
  uint64_t page_;
  uint64_t mapped_from_;
  size_t mapped_bytes_ = 0;
  std::byte* mapping_ = nullptr;
  std::optional<bool> honest_;

  std::vector<uint64_t> fetched_;
  uint32_t misses_ = 0;
  uint32_t to_skip_ = 0;
};

}  // namespace weightlift::detail
