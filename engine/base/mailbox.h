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
    // Ringing under the lock means that once the item is taken, the engine may be destroyed.
    const std::lock_guard lock(mutex_);
    items_.push(item);
    doorbell_.ring();
  }

  Fifo<T> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(items_, {});
  }

 private:
  Doorbell& doorbell_;
  std::mutex mutex_;
  Fifo<T> items_;
};

}  // namespace weightlift::detail
