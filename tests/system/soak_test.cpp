// 32 threads submit, cancel and destroy on the real queues, for WEIGHTLIFT_SOAK_SECONDS.

#include <fcntl.h>

#include <array>
#include <mutex>
#include <thread>

#include "support/callbacks.h"
#include "support/random_batch.h"
#include "support/sandbox.h"

// liburing maps by raw system calls, so TSan takes a new ring for whatever had its address before.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_suppressions() { return "race:^io_uring_"; }

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

// A few engines that all the threads share. One that is replaced dies with the last submit() on it, and so
// with other threads' loads in flight.
class Engines {
 public:
  std::shared_ptr<Engine> pick(Dice& dice) {
    std::shared_ptr<Engine> replaced;
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Engine>& engine = engines_.at(dice.between(0, engines_.size() - 1));
    if (!engine || dice.one_in(30)) {
      const auto chunk = dice.among<size_t>({16384, 65536, 262'144});
      const Queue queue =
          uring_is_available() ? dice.among({Queue::Uring, Queue::Pool, Queue::Auto}) : Queue::Pool;
      replaced = std::exchange(
          engine, std::make_shared<Engine>(must(Engine::create(
                      {queue, chunk, dice.among<uint32_t>({0, 1, 8}), 3, chunk * dice.between(2, 8)}))));
    }
    return engine;
  }

 private:
  std::mutex mutex_;
  std::array<std::shared_ptr<Engine>, 3> engines_;
};

struct Tally {
  std::atomic<size_t> loaded = 0;
  std::atomic<size_t> cancelled = 0;
};

void soak_one_load(Dice& dice, Engines& engines, const std::vector<KnownFile>& files, Tally& tally) {
  MemorySink sink;
  FunctionObserver observer;
  RandomBatch batch(dice, files, dice.one_in(3) ? &sink : nullptr);
  sink.memory = {batch.arena.data(), RandomBatch::kArenaBytes};
  LoadOptions options{.cache = dice.among({Cache::Auto, Cache::Direct, Cache::Direct, Cache::Buffered}),
                      .priority = dice.among({Priority::Low, Priority::Normal, Priority::High}),
                      .observer = dice.one_in(4) ? &observer : nullptr};

  // Half wait for a load into a buffer that has been dropped already, often on another engine.
  std::optional<Load> earlier;
  if (dice.one_in(2)) {
    Buffer dropped = must(Buffer::allocate(dice.among<uint64_t>({100'000, 2 << 20})));
    earlier = must(engines.pick(dice)->submit({{files[0].file, 0, 100'000, dropped}}));
    options.wait_for = {earlier->fence()};
  }
  std::optional<Load> load = must(engines.pick(dice)->submit(batch.reads, options));
  const Fence fence = load->fence();

  for (size_t left = dice.between(0, 3); left > 0; --left) {
    const Next next = load->next(dice.among({0ms, 1ms, 1000ms}));
    EXPECT_TRUE(next.kind != Next::Kind::Ready || batch.has_read(next.index));
  }
  if (dice.one_in(4)) load->cancel();
  if (dice.one_in(10)) earlier.reset();
  if (!dice.one_in(4)) {
    const Result<Report> outcome = load->wait();
    EXPECT_TRUE(outcome || outcome.error().code() == ErrorCode::FenceFailed ||
                fails(outcome, ErrorCode::Cancelled));
  }
  load.reset();

  const FenceState state = fence.state();
  EXPECT_NE(state, FenceState::Active);
  EXPECT_TRUE(state == FenceState::Signaled ? batch.has_all() : batch.stayed_inside());
  EXPECT_EQ(sink.finishes, sink.begins);
  ++(state == FenceState::Signaled ? tally.loaded : tally.cancelled);
  if (state == FenceState::Signaled) return;
  std::memset(batch.arena.data(), static_cast<int>(Guarded::kGuard), RandomBatch::kArenaBytes);
  std::this_thread::sleep_for(1ms);  // Gives a stray read the time to land.
  EXPECT_TRUE(batch.arena.untouched());
}

TEST(Soak, GivesNoWrongByteHangOrLeak) {
  SKIP_WITHOUT_DIRECT_IO();
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::seconds(from_environment("WEIGHTLIFT_SOAK_SECONDS", 3));
  const ScratchFile first(400'001, 1);
  const ScratchFile second(1 << 20, 2);
  const UniqueFd borrowed = second.descriptor();
  const std::vector<KnownFile> files{{first.open(), first.content()},
                                     {must(File::borrow(borrowed.get())), second.content()}};
  std::thread([] {}).join();  // A sanitizer may start a thread of its own with the first.
  const size_t descriptors = open_descriptor_count();
  const size_t threads = thread_count();

  Tally tally;
  {
    Engines engines;
    std::array<std::jthread, 32> workers;
    for (uint64_t seed = 0; seed < workers.size(); ++seed) {
      workers.at(seed) = std::jthread([&, seed] {
        Dice dice(seed);
        for (int done = 0;
             (done < 10 || std::chrono::steady_clock::now() < end) && !::testing::Test::HasFailure();
             ++done) {
          alarm(120);  // It goes off only if every thread hangs, or one never ends.
          soak_one_load(dice, engines, files, tally);
          if (dice.one_in(50)) posix_fadvise(borrowed.get(), 0, 0, POSIX_FADV_DONTNEED);
        }
      });
    }
  }
  EXPECT_EQ(open_descriptor_count(), descriptors);
  while (thread_count() > threads)
    std::this_thread::sleep_for(1ms);  // One stays listed for a moment after it is joined.
  alarm(0);
  std::printf("%zu loads succeeded, and %zu were cancelled.\n", tally.loaded.load(), tally.cancelled.load());
  EXPECT_GT(tally.loaded, 0U);
  EXPECT_GT(tally.cancelled, 0U);
}

}  // namespace
}  // namespace weightlift::testing
