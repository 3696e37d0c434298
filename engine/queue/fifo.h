#pragma once

#include <cstddef>

namespace weightlift::detail {

// A queue linked through its items' `next` member. It owns nothing and never allocates, so work that is in
// flight can always be handed on and drained, even when memory has run out.
template <typename T>
class Fifo {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T* front() const { return head_; }

  void push(T& item) {
    item.next = nullptr;
    if (tail_ != nullptr) {
      tail_->next = &item;
    } else {
      head_ = &item;
    }
    tail_ = &item;
    ++size_;
  }

  // Null when empty.
  T* pop() {
    T* item = head_;
    if (item == nullptr) return nullptr;
    head_ = static_cast<T*>(item->next);
    if (head_ == nullptr) tail_ = nullptr;
    --size_;
    return item;
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
  size_t size_ = 0;
};

}  // namespace weightlift::detail
