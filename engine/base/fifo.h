#pragma once

#include <cassert>
#include <cstddef>

namespace weightlift::detail {

// What an item needs to be in a Fifo, of which it can be in one at a time.
template <typename T>
struct Linked {  // NOLINT(bugprone-crtp-constructor-accessibility): aggregates derive from it.
  T* next = nullptr;
  T* previous = nullptr;
};

// A queue that is linked through its items. It owns nothing and never allocates, so work that is in flight
// can always be handed on and drained, even when memory has run out. Every operation takes constant time.
template <typename T>
class Fifo {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T* front() const { return head_; }
  T* back() const { return tail_; }
  // Null after the last item.
  static T* after(const T& item) { return static_cast<T*>(item.next); }

  // `item` must be in this queue or in none.
  bool contains(const T& item) const { return item.previous != nullptr || head_ == &item; }

  void push(T& item) { link(item, tail_, nullptr); }
  void push_front(T& item) { link(item, nullptr, head_); }

  // Null when empty.
  T* pop() {
    T* item = head_;
    if (item != nullptr) remove(*item);
    return item;
  }

  void remove(T& item) {
    assert(contains(item));
    T* before = static_cast<T*>(item.previous);
    T* behind = after(item);
    if (before != nullptr) {
      before->next = behind;
    } else {
      head_ = behind;
    }
    if (behind != nullptr) {
      behind->previous = before;
    } else {
      tail_ = before;
    }
    item.next = item.previous = nullptr;
    --size_;
  }

  // Removes `item` if it is here, and says whether it was. It must not be in another queue.
  bool withdraw(T& item) {
    if (!contains(item)) return false;
    remove(item);
    return true;
  }

 private:
  void link(T& item, T* before, T* behind) {
    assert(!contains(item) && item.next == nullptr);
    item.previous = before;
    item.next = behind;
    if (before != nullptr) {
      before->next = &item;
    } else {
      head_ = &item;
    }
    if (behind != nullptr) {
      behind->previous = &item;
    } else {
      tail_ = &item;
    }
    ++size_;
  }

  T* head_ = nullptr;
  T* tail_ = nullptr;
  size_t size_ = 0;
};

}  // namespace weightlift::detail
