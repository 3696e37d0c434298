#pragma once

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace weightlift::detail {

// The lines of a file in /proc or /sys. One that can't be opened has none. It stands in for <fstream>, which
// would add hundreds of kilobytes to a static program.
class Lines {
 public:
  explicit Lines(const char* path) : file_(std::fopen(path, "re")) {}
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines() {
    std::free(buffer_);
    if (file_ != nullptr) std::fclose(file_);
  }

  // The next line without its end, or an empty view after the last. It is valid until the next call.
  std::string_view next() {
    if (file_ == nullptr || getline(&buffer_, &room_, file_) < 0) return {};
    const std::string_view line(buffer_);
    return line.substr(0, line.find('\n'));
  }

 private:
  std::FILE* file_;
  char* buffer_ = nullptr;
  size_t room_ = 0;
};

}  // namespace weightlift::detail
