#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include <weightlift/buffer.h>

namespace weightlift::adapters {

// Lends a bounded number of equal buffers, to any thread. Using one again saves the kernel from zeroing a new
// one.
class WindowPool {
 public:
  // Each is as Buffer::allocate_for(shape) makes it, when it is first needed.
  WindowPool(const File& shape, size_t most) : shape_(shape), most_(most) {}

  // Empty if all are out, or memory is short.
  std::optional<Buffer> take() {
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) {
      if (lent_ == most_) return std::nullopt;
      spare_.reserve(lent_ + 1);  // So that give_back() can't fail.
      Result<Buffer> made = Buffer::allocate_for(shape_);
      if (!made) return std::nullopt;
      spare_.push_back(std::move(*made));
    }
    ++lent_;
    Buffer buffer = std::move(spare_.back());
    spare_.pop_back();
    return buffer;
  }

  void give_back(Buffer buffer) noexcept {
    const std::lock_guard lock(mutex_);
    --lent_;
    spare_.push_back(std::move(buffer));
  }

  void free_spares() noexcept {
    const std::lock_guard lock(mutex_);
    spare_.clear();
  }

 private:
  std::mutex mutex_;
  File shape_;
  size_t most_;
  size_t lent_ = 0;
  std::vector<Buffer> spare_;
};

}  // namespace weightlift::adapters
