#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "support/fixtures.h"

namespace weightlift::testing {

// A sink over plain memory, which checks the order of the calls that it gets.
class MemorySink : public Sink {
 public:
  std::span<std::byte> memory;
  Staging lent;
  Result<void> begin_result;
  Result<void> finish_result;
  // Replaces the immediate copy. It must see that complete() is called, now or later.
  std::function<void(Chunk, Done)> on_write;

  std::atomic<int> begins = 0;
  std::atomic<int> loans = 0;
  std::atomic<int> writes = 0;
  std::atomic<int> finishes = 0;
  bool finished_complete = false;

  uint64_t size() const noexcept override { return memory.size(); }
  Staging lend(size_t /*wanted*/) noexcept override {
    loans += lent.data != nullptr ? 1 : 0;
    return lent;
  }
  void take_back(Staging loan) noexcept override {
    EXPECT_EQ(loan.data, lent.data);
    EXPECT_EQ(unfinished_, 0);
    --loans;
  }

  Result<void> begin() noexcept override {
    ++begins;
    return begin_result;
  }

  void write(Chunk chunk, Done done) noexcept override {
    EXPECT_FALSE(writing_.exchange(true)) << "two calls at once";
    EXPECT_EQ(begins, finishes + 1);
    ++writes;
    ++unfinished_;
    if (on_write) {
      on_write(chunk, std::move(done));
    } else {
      complete(chunk, done);
    }
    writing_ = false;
  }

  void complete(Chunk chunk, const Done& done, const Result<void>& outcome = {}) {
    if (outcome) std::memcpy(memory.subspan(chunk.offset, chunk.size).data(), chunk.data, chunk.size);
    --unfinished_;
    done(outcome);
  }

  Result<void> finish(bool complete) noexcept override {
    EXPECT_EQ(unfinished_, 0);
    EXPECT_FALSE(writing_);
    EXPECT_EQ(loans, 0);
    ++finishes;
    finished_complete = complete;
    return finish_result;
  }

 private:
  std::atomic<bool> writing_ = false;
  std::atomic<int> unfinished_ = 0;
};

// A sink whose writes don't complete until release(), which holds a load in mid-flight with no timing.
class StalledSink : public MemorySink {
 public:
  explicit StalledSink(size_t size) : storage_(size) {
    memory = storage_;
    on_write = [this](Chunk chunk, Done done) {
      const std::lock_guard lock(mutex_);
      if (released_) return complete(chunk, done);
      held_.emplace_back(chunk, std::move(done));
      if (held_.size() == 1) stalled_.set_value();
    };
  }

  void wait_until_stalled() { stalled_.get_future().wait(); }

  void release() {
    const std::lock_guard lock(mutex_);
    released_ = true;
    for (const auto& [chunk, done] : held_) complete(chunk, done);
  }

 private:
  std::vector<std::byte> storage_;
  std::mutex mutex_;
  std::promise<void> stalled_;
  std::vector<std::pair<Chunk, Done>> held_;
  bool released_ = false;
};

class FunctionObserver : public Observer {
 public:
  std::function<Result<void>(Chunk)> on_chunk = [](Chunk) { return Result<void>(); };
  std::function<Result<void>()> on_finish = [] { return Result<void>(); };

  Result<void> observe(Chunk chunk) noexcept override { return on_chunk(chunk); }
  Result<void> finish() noexcept override { return on_finish(); }
};

}  // namespace weightlift::testing
