#pragma once

#include <poll.h>

#include <array>
#include <span>
#include <vector>

#include <weightlift/unique_fd.h>

#include "base/clock.h"
#include "base/doorbell.h"

namespace weightlift::detail {

// A set of descriptors that one thread waits for, along with its doorbell.
//
// The first few are given to poll, which needs no descriptor of its own. Any more go into an epoll set where
// one can be had, so that a wake-up costs the same however many there are.
class Poller {
 public:
  // `events` is POLLIN or POLLOUT. `fd` must not be in the set already, and must stay open until remove().
  void add(int fd, short events);
  void remove(int fd);

  // Some of the descriptors that may be ready now. It never waits. The list is valid until the next call.
  std::span<const int> ready();

  // Sleeps until the doorbell rings, a descriptor is ready, `also_readable` is readable (unless it is
  // negative), or `deadline` passes. It may return early.
  void wait(Doorbell& doorbell, int also_readable, Time deadline);

 private:
  // What the first entries of `polled_` are kept for.
  enum : size_t { kDoorbell, kAlsoReadable, kEpoll, kFirstAdded };

  bool add_to_epoll(int fd, short events);

  std::vector<pollfd> polled_ = std::vector<pollfd>(kFirstAdded, {-1, POLLIN, 0});
  UniqueFd epoll_;
  size_t in_epoll_ = 0;
  std::array<int, 64> ready_{};
};

}  // namespace weightlift::detail
