#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fifo.h"
#include "base/priority.h"
#include "common/thread.h"

namespace weightlift::detail {

// Calls `work` for each item, the highest priority first, on threads that start when they are needed. All
// its methods are for one owning thread.
template <typename T>
class ThreadPool {
 public:
  ThreadPool(const char* thread_name, size_t max_threads, std::function<void(T&)> work)
      : thread_name_(thread_name), max_threads_(max_threads), work_(std::move(work)) {
    threads_.reserve(max_threads);
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop_threads(); }

  const char* thread_name() const { return thread_name_; }

  // A thread that is awake may take the item at once. Otherwise it waits for wake().
  void add(T& item, Priority priority = Priority::Normal) {
    posted_lately_ = true;
    ++unannounced_;
    const std::lock_guard lock(mutex_);
    waiting_[priority].push(item);
    ++unfinished_;
  }

  // Finds threads for the items that have been added.
  void wake() {
    if (unannounced_ == 0) return;
    std::unique_lock lock(mutex_);
    const size_t threads_before = threads_.size();
    for (pthread_t thread{}; threads_.size() < std::min(unfinished_, max_threads_) &&
                             start_thread<&ThreadPool::serve>(thread, *this) == 0;) {
      threads_.push_back(thread);
    }
    // If the process has no thread to spare, slow is better than stuck.
    while (threads_.empty() && work_on_next(lock)) {
    }
    lock.unlock();
    for (size_t left = std::min(std::exchange(unannounced_, 0), threads_before); left > 0; --left)
      changed_.notify_one();
  }

  // Takes back an item that was added with `priority`, or returns false if a thread has taken it.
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

  // Returns whether there was an item.
  bool work_on_next(std::unique_lock<std::mutex>& lock) {
    for (Fifo<T>& items : waiting_) {
      T* item = items.pop();
      if (item == nullptr) continue;
      lock.unlock();
      work_(*item);
      lock.lock();
      --unfinished_;
      return true;
    }
    return false;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      if (work_on_next(lock)) continue;
      if (stopping_) return;
      changed_.wait(lock);
    }
  }

  const char* thread_name_;
  size_t max_threads_;
  std::function<void(T&)> work_;
  std::vector<pthread_t> threads_;
  bool posted_lately_ = false;
  size_t unannounced_ = 0;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  ByPriority<Fifo<T>> waiting_;
  size_t unfinished_ = 0;  // Items that wait, or that a thread is working on.
  bool stopping_ = false;
};

}  // namespace weightlift::detail
