#include "subject.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>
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

}  // namespace

Subject::Subject(std::string path) : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  require(static_cast<bool>(fd_), "open", path_);
  size_ = static_cast<uint64_t>(lseek(fd_.get(), 0, SEEK_END));
  std::vector<std::byte> step(kStepBytes);
  for (uint64_t offset = 0; offset < size_; offset += kStepBytes) {
    step.resize(static_cast<size_t>(std::min<uint64_t>(kStepBytes, size_ - offset)));
    require(pread(fd_.get(), step.data(), step.size(), static_cast<off_t>(offset)) == std::ssize(step),
            "read", path_);
    digest_ = add_to_digest(digest_, step);
  }
  fdatasync(fd_.get());  // Dirty pages can't be evicted.
}

void Subject::evict() const { posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED); }

double Subject::cached_share() const {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto size = static_cast<size_t>(size_);
  std::vector<unsigned char> pages((size + page - 1) / page);
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd_.get(), 0);
  require(mapping != MAP_FAILED, "map", path_);
  const int result = mincore(mapping, size, pages.data());
  munmap(mapping, size);
  require(result == 0, "look into the page cache of", path_);
  const auto cached = std::count_if(pages.begin(), pages.end(), [](unsigned state) { return state & 1U; });
  return static_cast<double>(cached) / static_cast<double>(pages.size());
}

void Subject::verify(std::span<const std::byte> loaded, const std::string& who) const {
  uint64_t digest = 0;
  for (size_t offset = 0; offset < loaded.size(); offset += kStepBytes) {
    digest = add_to_digest(digest, loaded.subspan(offset, std::min(kStepBytes, loaded.size() - offset)));
  }
  if (loaded.size() != size_ || digest != digest_) {
    throw std::runtime_error(
        fmt::format("{} delivered other bytes than '{}' had at the start: see that nothing "
                    "writes to it",
                    who, path_));
  }
}

TemporaryFile::TemporaryFile(const std::string& folder, uint64_t size) {
  std::string name = folder + "/.weightlift-bench-XXXXXX";
  fd_ = UniqueFd(mkostemp(name.data(), O_CLOEXEC));
  require(static_cast<bool>(fd_), "make a file in", folder);
  unlink(name.c_str());
  if (std::filesystem::space(folder).available / 2 < size) {
    throw std::runtime_error(fmt::format("'{}' has no room to spare for {} bytes: make some", folder, size));
  }
  std::vector<uint64_t> words(kStepBytes / sizeof(uint64_t));
  std::mt19937_64 random(size);
  for (uint64_t written = 0; written < size;) {
    std::generate(words.begin(), words.end(), std::ref(random));  // Some drives compress and deduplicate.
    const ssize_t count =
        write(fd_.get(), words.data(), static_cast<size_t>(std::min<uint64_t>(kStepBytes, size - written)));
    require(count > 0, "write a file in", folder);
    written += static_cast<uint64_t>(count);
  }
}

std::string TemporaryFile::path() const { return fmt::format("/proc/{}/fd/{}", getpid(), fd_.get()); }

}  // namespace weightlift::bench
