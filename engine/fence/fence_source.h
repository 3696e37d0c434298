#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include <weightlift/fence.h>

#include "base/doorbell.h"

namespace weightlift::detail {

using Clock = std::chrono::steady_clock;

// When a time-out that starts now ends. The longest become a century, which doesn't overflow the clock.
inline Clock::time_point deadline_after(std::chrono::milliseconds timeout) {
  return Clock::now() +
         std::clamp<std::chrono::milliseconds>(timeout, {}, std::chrono::hours(24 * 365 * 100));
}

// What lies behind a Fence.
class FenceSource {
 public:
  virtual ~FenceSource() = default;
  virtual FenceState wait(std::chrono::milliseconds timeout) = 0;
  virtual Result<int> fd() = 0;

  // For waiting on many at once: a fence either rings the doorbell when it ends, or has a descriptor to poll.
  virtual void ring_at_end(const std::shared_ptr<Doorbell>& /*doorbell*/) {}
  virtual int fd_to_poll() const { return -1; }

  // The errno that a driver gave as the cause of an error, or 0.
  virtual int driver_error() const { return 0; }
};

// A fence that this process signals.
//
// Its descriptor is one end of a datagram socket pair, the one kind that can show failure to poll() with no
// race: an eventfd has no error state, a closed pipe looks like success, and a stream socket can wake the
// waiter before its error is set. The true state stays in memory, since a recv() clears the socket's error.
class LocalFence final : public FenceSource {
 public:
  // Call it once.
  void signal(bool success);

  FenceState wait(std::chrono::milliseconds timeout) override;
  Result<int> fd() override;
  void ring_at_end(const std::shared_ptr<Doorbell>& doorbell) override;

  // In a forked child nobody will signal, and the mutex may be locked for good.
  bool in_child() const { return getpid() != owner_; }

 private:
  void signal_sockets(FenceState state) const;

  pid_t owner_ = getpid();
  std::atomic<FenceState> state_ = FenceState::Active;
  std::mutex mutex_;
  std::condition_variable ended_;
  UniqueFd waiter_;
  UniqueFd signaller_;
  std::vector<std::weak_ptr<Doorbell>> doorbells_;
};

}  // namespace weightlift::detail
