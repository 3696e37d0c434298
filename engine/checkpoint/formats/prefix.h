#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <weightlift/file.h>

namespace weightlift::detail::checkpoint {

// The start of a file, for a parser that learns as it goes how much it needs.
class Prefix {
 public:
  // `file` must outlive it.
  explicit Prefix(const File& file);
  // A whole file that is in memory already.
  Prefix(std::string name, std::string content);

  const std::string& name() const { return name_; }
  uint64_t file_size() const { return file_size_; }

  // The first `size` bytes, valid until the next call. Refuses a file that has fewer as cut short.
  std::string_view first(uint64_t size) {
    if (size > bytes_.size()) read_to(size);
    return {bytes_.data(), static_cast<size_t>(size)};
  }

 private:
  void read_to(uint64_t size);

  std::string name_;
  uint64_t file_size_;
  std::string bytes_;
  const File* file_ = nullptr;
};

// Both formats are little-endian. `bytes` holds eight at most.
inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

}  // namespace weightlift::detail::checkpoint
