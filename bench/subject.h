#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <weightlift/file.h>

namespace weightlift::bench {

enum class CacheState { Cold, Half, Warm };

const char* name_of(CacheState state);

// The file that is measured, or its first part. It is only ever read.
class Subject {
 public:
  explicit Subject(std::string path, uint64_t most_bytes = UINT64_MAX);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // These open it anew, as a loader would.
  File open_file() const;
  UniqueFd open_descriptor(int flags = 0) const;

  // Puts none, the first half or all of it in the page cache, which needs no privilege. Returns why that
  // state wasn't reached, if it wasn't.
  std::optional<std::string> prepare(CacheState state) const;

  // Empty if the kernel won't tell.
  std::optional<double> cached_share() const;

  // Throws unless these are the file's bytes.
  void verify(std::span<const std::byte> loaded, const std::string& who) const;

 private:
  void evict_from(uint64_t offset) const;
  uint64_t read_through(uint64_t size, bool digest) const;

  std::string path_;
  UniqueFd fd_;
  uint64_t size_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace weightlift::bench
