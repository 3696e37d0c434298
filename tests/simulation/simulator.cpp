#include "simulation/simulator.h"

#include <algorithm>
#include <cerrno>

#include "file/open_file.h"
#include "simulation/imaginary_file.h"

namespace weightlift::testing {

using detail::Event;
using detail::Fifo;
using detail::Job;
using detail::Request;
using detail::Task;

class Simulator::FakeQueue final : public detail::ReadQueue {
 public:
  FakeQueue(Simulator& simulator, bool is_ring, size_t capacity)
      : simulator_(simulator), is_ring_(is_ring), capacity_(capacity) {}

  size_t capacity() const override { return capacity_; }

  void submit(Request& request) override {
    auto& transfer = static_cast<detail::Transfer&>(request);
    if (transfer.chunk().route == detail::Route::Mapped) {
      EXPECT_FALSE(request.direct || is_ring_) << "only a thread can fault";
    } else {
      EXPECT_EQ(request.direct, request.fd % 2 == 1);
    }
    EXPECT_GT(request.length, 0U);
    EXPECT_LE(++held_, capacity_) << "a read was given to a queue that can't start it";
    EXPECT_LE(++simulator_.reads_in_flight_[request.device], simulator_.limits_.depth);
    simulator_.log.push_back({&transfer.job(), file_of(request.fd), is_ring_, request.direct,
                              transfer.chunk().route == detail::Route::InPlace, request.offset,
                              request.length, transfer.flight().stream.file != nullptr});
    is_ring_ ? unsent_.push(request) : start(request);
  }

  detail::Refusal flush() override {
    if (unsent_.empty()) return {};
    if (simulator_.faults.ring_is_busy_for > 0) {
      --simulator_.faults.ring_is_busy_for;
      return refuse(EAGAIN);
    }
    for (; !unsent_.empty(); ++sent_) {
      if (sent_ >= simulator_.faults.ring_breaks_after.value_or(SIZE_MAX)) return refuse(EPERM);
      start(*unsent_.pop());
    }
    return {};
  }

  Fifo<Request> reap() override {
    held_ -= completed_.size();
    return std::exchange(completed_, {});
  }

 private:
  void start(Request& request) {
    const auto at_work = simulator_.at_work_.insert(&static_cast<detail::Transfer&>(request).job());
    const auto complete = [this, &request, at_work] {
      request.result = simulator_.storage_.read(request, is_ring_);
      --simulator_.reads_in_flight_[request.device];
      simulator_.at_work_.erase(at_work);
      completed_.push(request);
      simulator_.wake();
    };
    simulator_.later([this, &request, complete] { simulator_.once_answered(request.device, complete); });
  }

  detail::Refusal refuse(int error) {
    for (const Request* request = unsent_.front(); request != nullptr; request = request->next)
      --simulator_.reads_in_flight_[request->device];
    held_ -= unsent_.size();
    return {error, std::exchange(unsent_, {})};
  }

  Simulator& simulator_;
  bool is_ring_;
  size_t capacity_;
  size_t held_ = 0;
  size_t sent_ = 0;
  Fifo<Request> unsent_;
  Fifo<Request> completed_;
};

// A thread takes a task in one event and does it in another, so there is a time when it can't be withdrawn.
class Simulator::FakeHelpers final : public detail::Helpers {
 public:
  FakeHelpers(Simulator& simulator, uint32_t threads, detail::Mailbox<Event>& events)
      : simulator_(simulator), idle_threads_(threads), threads_(threads), events_(events) {}

  void post(Task& task) override {
    posted_lately_ = true;
    waiting_[task.priority].push(task);
    ++unannounced_;
  }

  void flush() override {
    for (size_t left = std::exchange(unannounced_, 0); left > 0 && idle_threads_ > 0; --left) {
      --idle_threads_;
      simulator_.later([this] { take_task(); });
    }
  }

  bool withdraw(Task& task) override { return waiting_[task.priority].withdraw(task); }
  bool release_if_idle() override { return std::exchange(posted_lately_, false) || idle_threads_ < threads_; }

 private:
  void take_task() {
    for (Fifo<Task>& tasks : waiting_) {
      Task* task = tasks.pop();
      if (task == nullptr) continue;
      const auto at_work = simulator_.at_work_.insert(task->done.job);
      return simulator_.later([this, task, at_work] {
        simulator_.probed_device_.reset();
        task->run();
        simulator_.once_answered(simulator_.probed_device_, [this, task, at_work] {
          simulator_.at_work_.erase(at_work);
          events_.post(task->done);
          take_task();
        });
      });
    }
    ++idle_threads_;
  }

  Simulator& simulator_;
  uint32_t idle_threads_;
  uint32_t threads_;
  detail::Mailbox<Event>& events_;
  detail::ByPriority<Fifo<Task>> waiting_;
  size_t unannounced_ = 0;
  bool posted_lately_ = false;
};

Simulator::Simulator(Dice& dice, Queue queue, const detail::Limits& limits)
    : dice_(dice), queue_(queue), limits_(limits) {
  if (queue != Queue::Pool) ring_ = std::make_unique<FakeQueue>(*this, true, 8 * limits.depth);
  scheduler_.emplace(limits, static_cast<Platform&>(*this), doorbell_,
                     must(make_staging(limits.staging_bytes, limits.chunk_bytes)));
}

Simulator::~Simulator() {
  EXPECT_FALSE(scheduler_->has_jobs()) << "a load is stuck";
  EXPECT_EQ(scheduler_->deadline(), detail::kNever) << "an idle engine keeps waking";
  EXPECT_EQ(staging_pools_alive_, 1U) << "a stalled pool was kept";
}

detail::ReadQueue* Simulator::ring() { return ring_.get(); }

std::unique_ptr<detail::ReadQueue> Simulator::make_pool(uint32_t threads) {
  return std::make_unique<FakeQueue>(*this, false, threads);
}

std::unique_ptr<detail::Helpers> Simulator::make_helpers(const char* /*thread_name*/, uint32_t threads,
                                                         detail::Mailbox<Event>& events) {
  return std::make_unique<FakeHelpers>(*this, threads, events);
}

Result<std::shared_ptr<detail::StagingPool>> Simulator::make_staging(size_t size, size_t slot_bytes) {
  if (slot_bytes == limits_.chunk_bytes) ++staging_pools_made_;
  ++staging_pools_alive_;
  const auto memory = std::make_shared<Guarded>(size);
  const auto destroy = [this, memory](const detail::StagingPool* pool) {
    EXPECT_TRUE(pool->all_free()) << "a slot leaked, or outlives its memory";
    EXPECT_TRUE(memory->holds(memory->bytes()));
    --staging_pools_alive_;
    delete pool;
  };
  return std::shared_ptr<detail::StagingPool>(new detail::StagingPool(memory->data(), size, slot_bytes),
                                              destroy);
}

std::unique_ptr<detail::CacheProbe> Simulator::open_probe(const detail::OpenFile& file, int fd,
                                                          uint64_t /*begin*/, uint64_t /*end*/) const {
  probed_device_ = file.device;
  return imaginary_probe(storage_.file(fd).cached_from, storage_.file(fd).cached_to);
}

std::optional<detail::Duration> Simulator::time_read(int fd, uint64_t /*offset*/, uint64_t /*block*/) const {
  using namespace std::chrono_literals;
  probed_device_ = storage_.file(fd).device;
  if (dice_.one_in(10)) return std::nullopt;
  return dice_.among<detail::Duration>({100us, 30ms});
}

Result<Job*> Simulator::submit(const std::vector<Read>& reads, const LoadOptions& options) {
  auto job = scheduler_->submit(reads, options);
  if (!job) return job.error();
  return jobs_.emplace_back(std::move(*job)).get();
}

void Simulator::forget(const Job& job) {
  std::erase_if(log, [&](const Submitted& read) { return read.job == &job; });
  std::erase_if(jobs_, [&](const auto& kept) { return kept.get() == &job; });
}

void Simulator::shut_down() {
  scheduler_->shut_down();
  scheduler_->step();
}

void Simulator::once_answered(std::optional<uint64_t> device, std::function<void()> event) {
  device&& storage_.stalls(*device) ? stalled_.push_back(std::move(event)) : event();
}

void Simulator::end_stalls() {
  faults.stalls_after.clear();
  for (auto& event : std::exchange(stalled_, {})) later(std::move(event));
}

bool Simulator::step_if_due() {
  if (!doorbell_.wait(-1, std::chrono::milliseconds(0)) && now_ < scheduler_->deadline()) return false;
  scheduler_->step();
  return true;
}

bool Simulator::tick() {
  using namespace std::chrono_literals;
  const bool stepped = step_if_due();
  if (events_.empty()) {
    if (stepped) return true;  // The step may have rung the doorbell.
    // While a device stalls, the scheduler keeps looking for something to give back.
    if (scheduler_->deadline() > last_event_ + 10s) return false;
    now_ = scheduler_->deadline();
    return true;
  }
  if (dice_.one_in(4)) now_ += faults.is_slow && dice_.one_in(4) ? 150ms : 1ms;
  for (size_t left = dice_.between(1, 3); left > 0 && !events_.empty(); --left) {
    std::swap(events_[dice_.between(0, events_.size() - 1)], events_.back());
    const std::function<void()> event = std::move(events_.back());
    events_.pop_back();
    event();
  }
  last_event_ = now_;
  return true;
}

Result<Report> Simulator::load(const std::vector<Read>& reads, const LoadOptions& options) {
  const Result<Job*> job = submit(reads, options);
  if (!job) return job.error();
  run();
  if ((*job)->state() != Job::State::Ended) return Error(ErrorCode::Io, "the load is stuck");
  return (*job)->status().outcome();
}

}  // namespace weightlift::testing
