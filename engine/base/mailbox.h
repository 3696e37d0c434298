#pragma once

#include <mutex>
#include <utility>

#include "base/doorbell.h"
#include "base/fifo.h"

namespace weightlift::detail {

// Carries items from any thread to the one that waits on the doorbell.
template <typename T>
class Mailbox {
 public:
  explicit Mailbox(Doorbell& doorbell) : doorbell_(doorbell) {}

  void post(T& item) {
    // Once the item is taken the doorbell may be destroyed, so it is rung before the lock is released.
    const std::lock_guard lock(mutex_);
    items_.push(item);
    doorbell_.ring();
  }

  Fifo<T> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(items_, {});
  }

  // The first item, or null.
  T* take_one() {
    const std::lock_guard lock(mutex_);
    return items_.pop();
  }

  // Removes `item` if it is still here. It must not be in a queue that take() has returned.
  void withdraw(T& item) {
    const std::lock_guard lock(mutex_);
    items_.withdraw(item);
  }

 private:
  Doorbell& doorbell_;
  std::mutex mutex_;
  Fifo<T> items_;
};

}  // namespace weightlift::detail
