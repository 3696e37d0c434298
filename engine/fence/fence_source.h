#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include <weightlift/fence.h>

#include "base/fifo.h"
#include "base/mailbox.h"

namespace weightlift::detail {

// Asks to be told when a fence ends: the fence then posts it to `mailbox`.
struct FenceListener : Linked<FenceListener> {
  Mailbox<FenceListener>* mailbox = nullptr;
};

// What a Fence points to.
class FenceSource {
 public:
  virtual ~FenceSource() = default;
  virtual FenceState wait(std::chrono::milliseconds timeout) = 0;
  virtual Result<int> fd() = 0;

  // For waiting on many fences at once. One that has a descriptor to poll gives it; the rest take listeners.
  virtual int fd_to_poll() const { return -1; }
  // Posts the listener once, when the fence ends, or at once if it has.
  virtual void listen(FenceListener& /*listener*/) {}
  // Afterwards the listener is neither with the fence nor in its mailbox.
  virtual void stop_listening(FenceListener& /*listener*/) {}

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
  void listen(FenceListener& listener) override;
  void stop_listening(FenceListener& listener) override;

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
  Fifo<FenceListener> listeners_;
};

}  // namespace weightlift::detail
