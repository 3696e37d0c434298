#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <weightlift/unique_fd.h>

namespace weightlift::bench {

// The file that is measured. It is only ever read.
class Subject {
 public:
  explicit Subject(std::string path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Asks the kernel to drop the file from the page cache, which needs no privilege.
  void evict() const;
  double cached_share() const;

  // Throws unless these are the file's bytes.
  void verify(std::span<const std::byte> loaded, const std::string& who) const;

 private:
  std::string path_;
  UniqueFd fd_;
  uint64_t size_ = 0;
  uint64_t digest_ = 0;
};

// Makes a file of random bytes in `folder`. It has no name, so it goes away however the process ends.
class TemporaryFile {
 public:
  TemporaryFile(const std::string& folder, uint64_t size);

  // Valid in child processes too.
  std::string path() const;

 private:
  UniqueFd fd_;
};

}  // namespace weightlift::bench
