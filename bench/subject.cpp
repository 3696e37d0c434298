#include "subject.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "check.h"

namespace weightlift::bench {
namespace {

constexpr size_t kStepBytes = 1 << 20;

uint64_t add_to_digest(uint64_t digest, std::span<const std::byte> step) {
  return XXH3_64bits_withSeed(step.data(), step.size(), digest);
}

std::optional<double> share_cached(const File& file) {
  const Result<uint64_t> bytes = file.cached_bytes();
  if (!bytes) return std::nullopt;
  return static_cast<double>(*bytes) / static_cast<double>(file.size());
}

}  // namespace

const char* name_of(CacheState state) {
  return state == CacheState::Cold ? "cold" : state == CacheState::Half ? "half" : "warm";
}

Subject::Subject(std::string path, uint64_t most_bytes)
    : path_(std::move(path)), size_(std::min(must(File::open(path_)).size(), most_bytes)) {
  fd_ = open_descriptor();
  digest_ = read_through(size_, /*digest=*/true);
  fdatasync(fd_.get());  // Dirty pages can't be evicted.
}

File Subject::open_file() const { return must(must(File::open(path_)).slice(0, size_)); }

UniqueFd Subject::open_descriptor(int flags) const {
  UniqueFd fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | flags));
  require(static_cast<bool>(fd), (flags & O_DIRECT) != 0 ? "use O_DIRECT on" : "open", path_);
  return fd;
}

std::optional<std::string> Subject::prepare(CacheState state) const {
  const double wanted = state == CacheState::Cold ? 0 : state == CacheState::Half ? 0.5 : 1;
  const auto cached = static_cast<uint64_t>(wanted * static_cast<double>(size_));
  if (cached > 0 && share_cached(must(open_file().slice(0, cached))).value_or(0) < 1)
    read_through(cached, false);
  if (state != CacheState::Warm) evict_from(cached);

  std::optional<double> share = cached_share();
  const double tolerance = state == CacheState::Half ? 0.05 : 0.01;
  // Readahead that is still under way, and a large folio that straddles the middle, escape the first try. And
  // a kernel may reclaim idle pages at any moment.
  if (share && std::abs(*share - wanted) > tolerance) {
    read_through(size_, false);
    evict_from(0);
    const UniqueFd exact = open_descriptor();
    posix_fadvise(exact.get(), 0, 0, POSIX_FADV_RANDOM);
    std::vector<std::byte> step(kStepBytes);
    for (uint64_t at = 0; at < cached; at += kStepBytes) {
      read_exactly(exact.get(),
                   std::span(step).first(static_cast<size_t>(std::min<uint64_t>(kStepBytes, cached - at))),
                   at, path_);
    }
    share = cached_share();
  }
  if (!share)
    return "the kernel won't say what is cached of a file that you can only read: give a folder on the same "
           "drive";
  if (std::abs(*share - wanted) <= tolerance) return std::nullopt;
  return fmt::format("{:.0f}% of it is cached: {}", 100 * *share,
                     *share > wanted ? "it is on tmpfs, or someone has it mapped, or it is tiny"
                                     : "memory is short, or its filesystem caches nothing");
}

std::optional<double> Subject::cached_share() const { return share_cached(open_file()); }

void Subject::verify(std::span<const std::byte> loaded, const std::string& who) const {
  uint64_t digest = 0;
  for (size_t offset = 0; offset < loaded.size(); offset += kStepBytes) {
    digest = add_to_digest(digest, loaded.subspan(offset, std::min(kStepBytes, loaded.size() - offset)));
  }
  if (loaded.size() != size_ || digest != digest_) {
    throw WrongBytes(fmt::format(
        "{} delivered other bytes than '{}' had at the start: see that nothing writes to it", who, path_));
  }
}

void Subject::evict_from(uint64_t offset) const {
  posix_fadvise(fd_.get(), static_cast<off_t>(offset), 0, POSIX_FADV_DONTNEED);
}

uint64_t Subject::read_through(uint64_t size, bool digest) const {
  uint64_t value = 0;
  std::vector<std::byte> memory(kStepBytes);
  for (uint64_t offset = 0; offset < size; offset += kStepBytes) {
    const auto step =
        std::span(memory).first(static_cast<size_t>(std::min<uint64_t>(kStepBytes, size - offset)));
    read_exactly(fd_.get(), step, offset, path_);
    if (digest) value = add_to_digest(value, step);
  }
  return value;
}

}  // namespace weightlift::bench
