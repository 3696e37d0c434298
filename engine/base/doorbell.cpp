#include "base/doorbell.h"

#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <utility>

namespace weightlift::detail {

int Doorbell::enable_polling() {
  event_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return event_ ? 0 : errno;
}

void Doorbell::ring() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(rung_, true)) return;
  if (polling_) {
    eventfd_write(event_.get(), 1);
  } else {
    rung_changed_.notify_one();
  }
}

bool Doorbell::wait(int fd, std::optional<std::chrono::milliseconds> timeout) {
  std::array<pollfd, 2> watched{{{}, {fd, POLLIN, 0}}};
  return wait(std::span(watched).first(fd >= 0 ? 2 : 1), timeout);
}

bool Doorbell::wait(std::span<pollfd> watched, std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock(mutex_);
  if (watched.size() > 1 && !event_ && enable_polling() != 0) {
    timeout = std::chrono::milliseconds(1);
  } else if (watched.size() > 1 && !rung_) {
    polling_ = true;
    lock.unlock();
    const bool polled = poll_with(watched, timeout);
    lock.lock();
    polling_ = false;
    eventfd_t count = 0;
    if (rung_) eventfd_read(event_.get(), &count);
    // A sandbox that lowers RLIMIT_NOFILE to 0 breaks poll. Then look again soon.
    timeout = std::chrono::milliseconds(polled ? 0 : 1);
  }
  if (!timeout) {
    rung_changed_.wait(lock, [this] { return rung_; });
  } else if (timeout->count() > 0) {
    rung_changed_.wait_for(lock, *timeout, [this] { return rung_; });
  }
  return std::exchange(rung_, false);
}

bool Doorbell::poll_with(std::span<pollfd> watched, std::optional<std::chrono::milliseconds> timeout) {
  watched[0] = {event_.get(), POLLIN, 0};
  return poll(watched.data(), watched.size(), timeout ? static_cast<int>(timeout->count()) : -1) >= 0 ||
         errno == EINTR;
}

}  // namespace weightlift::detail
