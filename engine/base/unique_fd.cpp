#include <unistd.h>

#include <weightlift/unique_fd.h>

namespace weightlift {

UniqueFd& UniqueFd::operator=(UniqueFd&& other) noexcept {
  const UniqueFd previous(std::exchange(fd_, other.release()));
  return *this;
}

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);  // Never retried: Linux frees the number even on EINTR.
}

}  // namespace weightlift
