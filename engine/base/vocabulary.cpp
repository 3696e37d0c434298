// What the smallest public headers leave out of line: Error, UniqueFd and the version.

#include <unistd.h>

#include <exception>

#include <weightlift/result.h>
#include <weightlift/unique_fd.h>
#include <weightlift/version.h>

namespace weightlift {

Error::Error(ErrorCode code, std::string_view message, int system_errno) noexcept
    : code_(code), system_errno_(system_errno) {
  try {
    message_ = std::make_shared<const std::string>(message);
  } catch (const std::exception&) {
    message_ = nullptr;
  }
}

Error::Error(const Error&) noexcept = default;
Error& Error::operator=(const Error&) noexcept = default;
Error::Error(Error&&) noexcept = default;
Error& Error::operator=(Error&&) noexcept = default;
Error::~Error() = default;

const char* Error::message() const noexcept { return message_ ? message_->c_str() : "out of memory"; }

UniqueFd& UniqueFd::operator=(UniqueFd&& other) noexcept {
  const UniqueFd previous(std::exchange(fd_, other.release()));
  return *this;
}

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);  // Never retried: Linux frees the number even on EINTR.
}

const char* version() noexcept { return WEIGHTLIFT_VERSION; }

}  // namespace weightlift
