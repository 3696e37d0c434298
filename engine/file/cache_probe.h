#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace weightlift::detail {

class OpenFile;

// Guesses whether ranges of a file are in the page cache, from a few of their pages and without waiting for
// the drive. A wrong guess costs only time. For one thread at a time.
class CacheProbe {
 public:
  // A probe for ranges within [begin, end) of `file`, which must outlive it. `fd` is the file's buffered
  // descriptor. Opening one may wait for the storage, and the probe may hold a mapping. A parked file's
  // `fd` is needed only during the call.
  static std::unique_ptr<CacheProbe> open(const OpenFile& file, int fd, uint64_t begin, uint64_t end);

  virtual ~CacheProbe() = default;

  virtual bool is_cached(uint64_t begin, uint64_t end) = 0;

  // Whether it fetches the pages that it misses. Use such a probe only while readahead is off.
  virtual bool asks_by_reading() const { return false; }
  // Whether asking has brought pages into the cache.
  virtual bool fetched_pages() const { return false; }
  // Waits until those pages have arrived, and drops them from the cache again.
  virtual void drop_fetched_pages() {}
};

// For one question about a file that has descriptors of its own. It fetches nothing, and gives no answer if
// it can't tell.
std::optional<bool> is_all_cached(const OpenFile& file, uint64_t begin, uint64_t end);

// As File::cached_bytes(), for a range that isn't empty, of a file that has descriptors.
std::optional<uint64_t> count_cached(const OpenFile& file, uint64_t begin, uint64_t end);

}  // namespace weightlift::detail
