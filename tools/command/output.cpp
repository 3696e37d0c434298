#include "output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>

#include "interrupt.h"
#include "text.h"

namespace weightlift::command {
namespace {

constexpr size_t kBytesBetweenInterruptChecks = 8 << 20;

bool same_file(const struct stat& a, const struct stat& b) {
  if (S_ISBLK(a.st_mode) && S_ISBLK(b.st_mode)) return a.st_rdev == b.st_rdev;
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// The file that writing to `path` would reach, even if it doesn't exist yet. Empty if the way leads through
// /proc, as it does from /dev/stderr or /dev/fd/3: those mean a file that someone has open, not a name.
std::filesystem::path follow_links(std::filesystem::path path) {
  std::error_code error;
  for (int links = 0; links < 40 && std::filesystem::is_symlink(path, error); ++links) {
    const auto folder = std::filesystem::canonical(std::filesystem::absolute(path).parent_path(), error);
    if (folder.native().starts_with("/proc/")) return {};
    path = folder / std::filesystem::read_symlink(path, error);
  }
  return path;
}

mode_t mode_for_new_files() {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666U & ~mask;
}

}  // namespace

Result<std::unique_ptr<Output>> Output::open(const std::string& path, std::span<const struct stat> sources) {
  auto output = std::make_unique<Output>();
  output->name_ = path == "-" ? "stdout" : fmt::format("'{}'", path);
  struct stat status{};
  if ((path == "-" ? fstat(STDOUT_FILENO, &status) : stat(path.c_str(), &status)) != 0) {
    if (errno != ENOENT || path.empty()) return output->failure(errno);
    output->target_ = follow_links(path);
    if (output->target_.empty()) return output->failure(ENOENT);
    if (auto opened = output->open_temporary(mode_for_new_files()); !opened) return opened.error();
    return output;
  }

  const auto refuse = [&](const char* why) {
    return Error(ErrorCode::InvalidArgument, fmt::format("the output, {}, is {}", output->name_, why));
  };
  for (const struct stat& source : sources) {
    if (same_file(status, source)) return refuse("the source itself: choose another file");
  }

  struct stat standard{};
  const bool to_stdout = path == "-" || (path != "/dev/null" && fstat(STDOUT_FILENO, &standard) == 0 &&
                                         same_file(status, standard));
  if (!to_stdout) {
    output->fd_ = UniqueFd(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!output->fd_) return output->failure(errno);
  }
  if (isatty(to_stdout ? STDOUT_FILENO : output->fd_.get()) != 0) {
    return refuse("a terminal: send it to a file or a pipe");
  }
  if (to_stdout || !S_ISREG(status.st_mode)) return output;

  output->target_ = follow_links(path);
  if (!output->target_.empty()) {
    const Result<void> opened = output->open_temporary(status.st_mode & 0777U);
    const int error = opened ? 0 : opened.error().system_errno();
    if (!opened && error != EACCES && error != EPERM && error != EROFS) return opened.error();
  }
  output->overwrites_ = output->temporary_.empty();
  return output;
}

Output::~Output() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

Result<void> Output::open_temporary(mode_t mode) {
  std::string name = std::filesystem::path(target_).replace_filename(".weightlift-XXXXXX");
  UniqueFd fd(mkostemp(name.data(), O_CLOEXEC));
  if (!fd) return failure(errno);
  fchmod(fd.get(), mode);
  fd_ = std::move(fd);
  temporary_ = name;
  return {};
}

Result<void> Output::write(std::span<const std::byte> bytes) {
  const Result<void> appended = append(bytes);
  return appended ? commit() : appended;
}

Result<void> Output::drop_old_content() {
  if (std::exchange(overwrites_, false) && ftruncate(fd_.get(), 0) != 0) return failure(errno);
  return {};
}

Result<void> Output::append(std::span<const std::byte> bytes) {
  const int fd = is_stdout() ? STDOUT_FILENO : fd_.get();
  if (auto dropped = drop_old_content(); !dropped) return dropped;
  while (!bytes.empty()) {
    if (interrupted()) return failure(EINTR);
    const ssize_t count = ::write(fd, bytes.data(), std::min(bytes.size(), kBytesBetweenInterruptChecks));
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {  // A pipe that its other users made non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return failure(errno);
    }
  }
  return {};
}

Result<void> Output::commit() {
  if (temporary_.empty()) return drop_old_content();
  if (fdatasync(fd_.get()) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0)
    return failure(errno);
  temporary_.clear();
  return {};
}

Error Output::failure(int error) const {
  const char* remedy = "choose a file that you can write, in a folder that exists";
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) remedy = "make room, or choose another place";
  if (error == EPIPE) remedy = "let the reader take all of it, or ask for less";
  return {ErrorCode::Io, fmt::format("can't write {} ({}): {}", name_, errno_text(error), remedy), error};
}

}  // namespace weightlift::command
