#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include <weightlift/sink.h>

namespace weightlift::adapters {

// Waits for a device's events on a thread of its own, and tells each write's `done`. Callbacks won't do: CUDA
// skips its host functions after an error, and a load would never end.
template <typename Event>
class Completions {
 public:
  // `wait` returns once the device has stopped using the write's memory, and releases the event.
  explicit Completions(std::function<Result<void>(Event)> wait) : wait_(std::move(wait)) {}
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;

  ~Completions() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  // Call it from Sink::write, so that the thread inherits the engine's mask and takes none of the program's
  // signals. With no thread or memory to spare, it waits itself.
  void after(Event event, const Sink::Done& done) noexcept {
    try {
      const std::lock_guard lock(mutex_);
      if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
      pending_.emplace_back(event, done);
      changed_.notify_one();
    } catch (const std::exception&) {
      done(wait_(event));
    }
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || !pending_.empty(); });
      if (pending_.empty()) return;
      const auto [event, done] = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      done(wait_(event));
      lock.lock();
    }
  }

  std::function<Result<void>(Event)> wait_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Event, Sink::Done>> pending_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weightlift::adapters
