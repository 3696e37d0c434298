#include "base/poller.h"

#include <sys/epoll.h>

#include <algorithm>
#include <climits>

namespace weightlift::detail {
namespace {

constexpr size_t kMostPolled = 16;

}  // namespace

void Poller::add(int fd, short events) {
  if (polled_.size() < kFirstAdded + kMostPolled || !add_to_epoll(fd, events))
    polled_.push_back({fd, events, 0});
}

bool Poller::add_to_epoll(int fd, short events) {
  if (!epoll_) epoll_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = static_cast<uint32_t>(events), .data = {.fd = fd}};
  const bool added = epoll_ && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
  in_epoll_ += added ? 1 : 0;
  if (in_epoll_ == 0) epoll_ = {};
  return added;
}

void Poller::remove(int fd) {
  const auto polled = std::find_if(polled_.begin() + kFirstAdded, polled_.end(),
                                   [fd](const pollfd& entry) { return entry.fd == fd; });
  if (polled != polled_.end()) {
    polled_.erase(polled);
    return;
  }
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (--in_epoll_ == 0) epoll_ = {};
}

std::span<const int> Poller::ready() {
  size_t count = 0;
  if (const std::span added = std::span(polled_).subspan(kFirstAdded); !added.empty()) {
    // If poll fails, any of them may be ready, and the caller finds out by asking each.
    const bool failed = poll(added.data(), added.size(), 0) < 0;
    for (const pollfd& entry : added) {
      if ((failed || entry.revents != 0) && count < ready_.size()) ready_[count++] = entry.fd;
    }
  }
  if (epoll_ && count < ready_.size()) {
    std::array<epoll_event, std::tuple_size_v<decltype(ready_)>> events{};
    const int found = epoll_wait(epoll_.get(), events.data(), static_cast<int>(ready_.size() - count), 0);
    for (int i = 0; i < found; ++i) ready_[count++] = events[static_cast<size_t>(i)].data.fd;
  }
  return std::span(ready_).first(count);
}

void Poller::wait(Doorbell& doorbell, int also_readable, Time deadline) {
  polled_[kAlsoReadable].fd = also_readable;
  polled_[kEpoll].fd = epoll_.get();
  size_t count = polled_.size();
  while (count > kDoorbell + 1 && polled_[count - 1].fd < 0) --count;

  std::optional<std::chrono::milliseconds> timeout;
  if (deadline != kNever) {
    timeout =
        std::clamp(std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now()),
                   std::chrono::milliseconds(0), std::chrono::milliseconds(INT_MAX));
  }
  doorbell.wait(std::span(polled_).first(count), timeout);
}

}  // namespace weightlift::detail
