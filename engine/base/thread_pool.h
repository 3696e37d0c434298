#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fifo.h"
#include "base/priority.h"
#include "base/thread.h"

namespace weightlift::detail {

// Calls `work` for each item, the highest priority first, on threads that start when they are needed. All
// its methods are for one owning thread.
template <typename T>
class ThreadPool {
 public:
  ThreadPool(size_t max_threads, std::function<void(T&)> work)
      : max_threads_(max_threads), work_(std::move(work)) {
    threads_.reserve(max_threads);
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop_threads(); }

  void post(T& item, Priority priority = Priority::Normal) {
    posted_lately_ = true;
    std::unique_lock lock(mutex_);
    if (unfinished_ >= threads_.size() && threads_.size() < max_threads_) {
      pthread_t thread{};
      if (start_thread<&ThreadPool::serve>(thread, *this) == 0) threads_.push_back(thread);
    }
    if (threads_.empty()) {  // The process has no thread to spare, and slow is better than stuck.
      lock.unlock();
      work_(item);
      return;
    }
    waiting_[priority].push(item);
    ++unfinished_;
    lock.unlock();
    changed_.notify_one();
  }

  // Takes back an item that was posted with `priority`, or returns false if a thread has taken it.
  bool withdraw(T& item, Priority priority) {
    const std::lock_guard lock(mutex_);
    if (!waiting_[priority].withdraw(item)) return false;
    --unfinished_;
    return true;
  }

  // Ends the threads if they have had no work since the last call. Returns whether any remain.
  bool release_if_idle() {
    std::unique_lock lock(mutex_);
    const bool idle = !std::exchange(posted_lately_, false) && unfinished_ == 0;
    lock.unlock();
    if (idle) stop_threads();
    return !threads_.empty();
  }

 private:
  void stop_threads() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
    threads_.clear();
    stopping_ = false;
  }

  T* next_item() {
    for (Fifo<T>& items : waiting_) {
      if (T* item = items.pop()) return item;
    }
    return nullptr;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      if (T* item = next_item()) {
        lock.unlock();
        work_(*item);
        lock.lock();
        --unfinished_;
      } else if (stopping_) {
        return;
      } else {
        changed_.wait(lock);
      }
    }
  }

  size_t max_threads_;
  std::function<void(T&)> work_;
  std::vector<pthread_t> threads_;
  bool posted_lately_ = false;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  ByPriority<Fifo<T>> waiting_;
  size_t unfinished_ = 0;  // Items that wait, or that a thread is working on.
  bool stopping_ = false;
};

}  // namespace weightlift::detail
