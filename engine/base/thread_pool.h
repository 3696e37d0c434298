#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fifo.h"
#include "base/thread.h"

namespace weightlift::detail {

// Calls `work` for each item, on threads that start when they are first needed. One thread posts.
template <typename T>
class ThreadPool {
 public:
  ThreadPool(size_t max_threads, std::function<void(T&)> work)
      : max_threads_(max_threads), work_(std::move(work)) {
    threads_.reserve(max_threads);
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  ~ThreadPool() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
  }

  void post(T& item) {
    std::unique_lock lock(mutex_);
    if (items_.size() + busy_ >= threads_.size() && threads_.size() < max_threads_) {
      pthread_t thread{};
      if (start_thread<&ThreadPool::serve>(thread, *this) == 0) threads_.push_back(thread);
    }
    if (threads_.empty()) {  // The process has no thread to spare, and slow is better than stuck.
      lock.unlock();
      work_(item);
      return;
    }
    items_.push(item);
    lock.unlock();
    changed_.notify_one();
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || !items_.empty(); });
      T* item = items_.pop();
      if (item == nullptr) return;
      ++busy_;
      lock.unlock();
      work_(*item);
      lock.lock();
      --busy_;
    }
  }

  size_t max_threads_;
  std::function<void(T&)> work_;
  std::vector<pthread_t> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Fifo<T> items_;
  size_t busy_ = 0;
  bool stopping_ = false;
};

}  // namespace weightlift::detail
