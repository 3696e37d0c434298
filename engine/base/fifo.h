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
  T* back() const { return tail_; }

  template <typename Predicate>
  bool any_of(const Predicate& predicate) const {
    const T* item = head_;
    while (item != nullptr && !predicate(*item)) item = static_cast<const T*>(item->next);
    return item != nullptr;
  }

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

  void push_front(T& item) {
    item.next = head_;
    head_ = &item;
    if (size_++ == 0) tail_ = &item;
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
