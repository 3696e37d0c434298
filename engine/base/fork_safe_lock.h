#pragma once

#include <sched.h>
#include <unistd.h>

#include <atomic>

namespace weightlift::detail {

// Guards a system call or two, in an object that a forked child may go on using. If a thread of the parent
// held it at the fork, the child takes it over, where a mutex would stay locked for good.
class ForkSafeLock {
 public:
  void lock() {
    const pid_t self = getpid();
    while (holder_.exchange(self) == self) sched_yield();
  }
  void unlock() { holder_.store(0); }

 private:
  std::atomic<pid_t> holder_ = 0;
};

}  // namespace weightlift::detail
