#pragma once

#include <poll.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <span>

#include <weightlift/unique_fd.h>

namespace weightlift::detail {

// Wakes one particular thread. A ring before the wait is not lost. It needs no descriptor unless that thread
// must also watch one, so the pool works in a process that has none to spare.
class Doorbell {
 public:
  // Gets what wait() needs to watch descriptors without waking each millisecond. Returns 0 or an errno.
  int enable_polling();

  void ring();

  // Returns after a ring or `timeout`, when `fd` is readable (if it isn't negative), or for no reason.
  // True if it has been rung since the last wait.
  bool wait(int fd, std::optional<std::chrono::milliseconds> timeout);
  // As above, for several descriptors. The first entry is kept for the doorbell, and is overwritten.
  bool wait(std::span<pollfd> watched, std::optional<std::chrono::milliseconds> timeout);

 private:
  bool poll_with(std::span<pollfd> watched, std::optional<std::chrono::milliseconds> timeout);

  std::mutex mutex_;
  std::condition_variable rung_changed_;
  bool rung_ = false;
  bool polling_ = false;
  UniqueFd event_;
};

}  // namespace weightlift::detail
