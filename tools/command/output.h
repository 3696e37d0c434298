#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include <weightlift/result.h>
#include <weightlift/unique_fd.h>

namespace weightlift::command {

// A file that the user asked for. It is checked before the work begins, and an existing one is replaced only
// by a complete new one (or overwritten at the end, where its folder can't be written).
class Output {
 public:
  // "-" is stdout. `sources` are the files being read, which are refused under any name.
  static Result<std::unique_ptr<Output>> open(const std::string& path, std::span<const struct stat> sources);

  Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  bool is_stdout() const { return !fd_; }

  // Writes the whole content. Call it once.
  Result<void> write(std::span<const std::byte> bytes);

  // The same in pieces: any number of the first, then the second.
  Result<void> append(std::span<const std::byte> bytes);
  Result<void> commit();

 private:
  Result<void> open_temporary(mode_t mode);
  Result<void> drop_old_content();
  Error failure(int error) const;

  std::string name_;
  UniqueFd fd_;
  bool overwrites_ = false;
  std::string target_;
  std::string temporary_;
};

}  // namespace weightlift::command
