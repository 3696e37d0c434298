#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <weightlift/file.h>

namespace weightlift::detail::checkpoint {

// The start of a file, for a parser that learns as it goes how much it needs. No byte is read twice.
class Prefix {
 public:
  // So many bytes of memory follow whatever first() gives, for a parser that reads ahead.
  static constexpr size_t kSlackBytes = 64;

  explicit Prefix(const File& file);
  // A whole file that is in memory already.
  Prefix(std::string name, std::string_view content);

  const std::string& name() const { return name_; }
  uint64_t file_size() const { return file_size_; }
  // Only for one that was made from a File.
  const File& file() const {
    return file_.value();
  }  // NOLINT(bugprone-unchecked-optional-access): it throws.

  // The first `size` bytes, valid until the next call. Refuses a file that has fewer as cut short.
  std::string_view first(uint64_t size) {
    if (size > held_) read_to(size);
    return {bytes_.get(), static_cast<size_t>(size)};
  }

  // Frees what was read past the first `size` bytes. A model may have thousands of headers.
  void keep_only(uint64_t size);

 private:
  void read_to(uint64_t size);
  void reallocate(uint64_t size);

  std::string name_;
  uint64_t file_size_;
  std::optional<File> file_;
  // From realloc, which grows a large block without a copy. A string would hold a long header twice.
  std::unique_ptr<char, void (*)(void*)> bytes_{nullptr, std::free};
  size_t held_ = 0;
};

// Both formats are little-endian. `bytes` holds eight at most.
inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

inline bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace weightlift::detail::checkpoint
