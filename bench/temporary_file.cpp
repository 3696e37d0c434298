#include "temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <vector>

#include <fmt/format.h>

#include "check.h"

namespace weightlift::bench {

TemporaryFile::TemporaryFile(std::string folder, uint64_t size) : folder_(std::move(folder)) {
  std::string name = folder_ + "/.weightlift-bench-XXXXXX";
  fd_ = UniqueFd(mkostemp(name.data(), O_CLOEXEC));
  require(static_cast<bool>(fd_), "make a file in", folder_);
  unlink(name.c_str());
  grow_to(size);
}

void TemporaryFile::grow_to(uint64_t size) {
  if (size <= size_) return;
  if (std::filesystem::space(folder_).available / 2 < size - size_) {
    throw std::runtime_error(
        fmt::format("'{}' has no room to spare for {} bytes: make some, or measure fewer", folder_, size));
  }
  constexpr size_t kWriteBytes = 1 << 20;
  std::vector<uint64_t> words(kWriteBytes / sizeof(uint64_t));
  std::mt19937_64 random(size);
  while (size_ < size) {
    std::generate(words.begin(), words.end(), std::ref(random));  // Some drives compress and deduplicate.
    const ssize_t count =
        write(fd_.get(), words.data(), static_cast<size_t>(std::min<uint64_t>(kWriteBytes, size - size_)));
    require(count > 0, "write a file in", folder_);
    size_ += static_cast<uint64_t>(count);
  }
}

std::string TemporaryFile::path() const { return fmt::format("/proc/{}/fd/{}", getpid(), fd_.get()); }

}  // namespace weightlift::bench
