#include "helpers.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "common/thread.h"

namespace weightlift::python {
namespace {

// Waking a thread can take as long as copying half a megabyte. So one that expects to be needed soon looks
// out for that, for a moment, before it sleeps. Yielding keeps it out of the way of any other thread.
template <typename Condition>
void look_out_for(const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!condition() && std::chrono::steady_clock::now() < end) sched_yield();
}

class Helpers {
 public:
  // It is never destroyed, since its threads are never joined. A forked child has none of them, and may find
  // the mutex held for good, so it makes its own.
  static Helpers& of_this_process() {
    static std::atomic<Helpers*> current = nullptr;
    Helpers* found = current.load();
    while (found == nullptr || found->owner_ != getpid()) {
      auto made = std::make_unique<Helpers>();
      if (current.compare_exchange_strong(found, made.get())) return *made.release();
    }
    return *found;
  }

  size_t most_threads() const { return most_threads_; }

  void post(std::function<void()> task) {
    std::unique_lock lock(mutex_);
    pthread_t thread{};
    if (tasks_.size() >= idle_ && threads_ < most_threads_ &&
        detail::start_thread<&Helpers::serve>(thread, *this) == 0) {
      pthread_detach(thread);
      ++threads_;
    }
    if (threads_ == 0) return;
    tasks_.push_back(std::move(task));
    has_tasks_.store(true);
    lock.unlock();
    posted_.notify_one();
  }

  // Sleeping, unlike a wait for a condition, also gives a thread that has counted itself out the time to
  // exit.
  void stop() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    posted_.notify_all();
    for (int naps = 0; threads_ > 0 && naps < 40; ++naps) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(500));
      lock.lock();
    }
    is_stopping_ = false;
  }

  static const char* thread_name() { return "weightlift-help"; }

 private:
  static size_t spare_cores() {
    cpu_set_t cores;
    const int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 16;
    return static_cast<size_t>(std::clamp(count, 1, 16) - 1);
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      ++idle_;
      lock.unlock();
      look_out_for([this] { return has_tasks_.load(); });
      lock.lock();
      posted_.wait_for(lock, std::chrono::seconds(1), [this] { return !tasks_.empty() || is_stopping_; });
      --idle_;
      if (tasks_.empty()) break;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      has_tasks_.store(!tasks_.empty());
      lock.unlock();
      task();
      task = nullptr;  // What it holds may be slow to free.
      lock.lock();
    }
    --threads_;
  }

  pid_t owner_ = getpid();
  size_t most_threads_ = spare_cores();
  std::mutex mutex_;
  std::condition_variable posted_;
  bool is_stopping_ = false;
  std::deque<std::function<void()>> tasks_;
  std::atomic<bool> has_tasks_ = false;  // For those who look out without the mutex.
  size_t threads_ = 0;
  size_t idle_ = 0;
};

// A helper may come when the work is over, and `work` gone. It then finds no number to take.
class SharedWork {
 public:
  SharedWork(size_t count, const std::function<void(size_t)>& work) : count_(count), work_(&work) {}

  void take_part() {
    for (size_t number = 0; (number = taken_.fetch_add(1)) < count_;) {
      (*work_)(number);
      if (done_.fetch_add(1) + 1 == count_) done_.notify_one();
    }
  }

  void wait() const {
    look_out_for([this] { return done_.load() == count_; });
    for (size_t done = 0; (done = done_.load()) < count_;) done_.wait(done);
  }

 private:
  size_t count_;
  const std::function<void(size_t)>* work_;
  std::atomic<size_t> taken_ = 0;
  std::atomic<size_t> done_ = 0;
};

}  // namespace

void do_in_background(std::function<void()> task) { Helpers::of_this_process().post(std::move(task)); }

void stop_helpers() { Helpers::of_this_process().stop(); }

void share_work(size_t count, const std::function<void(size_t)>& work) {
  if (count == 1) return work(0);
  Helpers& helpers = Helpers::of_this_process();
  const auto shared = std::make_shared<SharedWork>(count, work);
  try {
    for (size_t asked = 1; asked < count && asked <= helpers.most_threads(); ++asked)
      helpers.post([shared] { shared->take_part(); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): those that were asked are enough.
  }
  shared->take_part();
  shared->wait();
}

}  // namespace weightlift::python
