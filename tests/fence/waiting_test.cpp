// Loads that wait for fences.

#include <fcntl.h>
#include <linux/sync_file.h>
#include <unistd.h>

#include <cerrno>
#include <deque>

#include "support/callbacks.h"
#include "support/ioctl_hook.h"
#include "support/manual_fence.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

class Waiting : public OnEachQueue {
 protected:
  static constexpr size_t kSize = 200'077;

  Load load_after(Engine& engine, std::vector<Fence> fences) {
    return must(
        engine.submit({{scratch_.open(), 0, kSize, memory_.destination()}}, {.wait_for = std::move(fences)}));
  }

  ScratchFile scratch_{kSize};
  Guarded memory_{kSize};
  ManualFence first_;
  ManualFence second_;
};
RUN_ON_EACH_QUEUE(Waiting);

TEST_P(Waiting, WritesNothingUntilEveryFenceHasSignaledAndStopsNoOtherLoad) {
  Engine engine = make_engine({.depth = 1, .threads = 1});
  const Load load = load_after(engine, {first_.fence, Fence::signaled(), second_.fence, first_.fence});
  second_.signal();
  EXPECT_FALSE(load.wait_for(20ms));
  EXPECT_TRUE(memory_.untouched());
  // After the look at the memory, which it orders for TSan: that doesn't see a signal through an eventfd.
  EXPECT_TRUE(engine.load(scratch_.open(), {.priority = Priority::Low}));
  EXPECT_EQ(load.progress().bytes_done, 0U);
  first_.signal();
  EXPECT_TRUE(load.wait());
  EXPECT_TRUE(memory_.holds(scratch_.content()));
}

TEST_P(Waiting, ASmallCachedBlockingLoadWaitsToo) {
  Engine engine = must(Engine::create());
  ASSERT_TRUE(engine.load(scratch_.open(), {.cache = Cache::Buffered}));
  auto loaded = std::async(std::launch::async, [&] {
    return engine.load(scratch_.open(), memory_.destination(), {.wait_for = {first_.fence}});
  });
  EXPECT_EQ(loaded.wait_for(20ms), std::future_status::timeout);
  first_.signal();
  EXPECT_TRUE(loaded.get());
}

TEST_P(Waiting, AChainAcrossEnginesRunsInOrderWithNoDescriptorOrThreadForEachLoad) {
  std::array<Engine, 2> engines{make_engine({.threads = 1}), make_engine({.threads = 1})};
  const File file = scratch_.open();
  const std::pair before(open_descriptor_count(), thread_count());
  std::deque<Load> loads;
  for (size_t i = 0; i < 200; ++i) {
    loads.push_back(
        must(engines.at(i / 2 % 2).submit({{file, i, kSize - 200, memory_.destination()}},
                                          {.wait_for = {i == 0 ? first_.fence : loads.back().fence()}})));
  }
  EXPECT_LE(open_descriptor_count(), before.first + 1);
  EXPECT_LE(thread_count(), before.second + 3);  // A sanitizer may start one.
  first_.signal();
  EXPECT_TRUE(loads.back().wait());
  for (const Load& load : loads) EXPECT_EQ(load.fence().state(), FenceState::Signaled);
  EXPECT_TRUE(same_bytes(memory_.bytes().first(kSize - 200), scratch_.content().subspan(199, kSize - 200)));
}

TEST_P(Waiting, AFenceThatFailsFailsTheLoadAtOnceAndThoseBehindIt) {
  Engine engine = make_engine();
  Load upstream = load_after(engine, {first_.fence});
  const Load load = load_after(engine, {second_.fence, upstream.fence()});
  const Load downstream = load_after(engine, {must(Fence::adopt(UniqueFd(dup(must(load.fence().fd())))))});
  upstream.cancel();
  EXPECT_TRUE(fails(upstream.wait(), ErrorCode::Cancelled));
  EXPECT_TRUE(fails(load.wait(), ErrorCode::FenceFailed, {"fence 1"}));
  EXPECT_TRUE(fails(downstream.wait(), ErrorCode::FenceFailed, {"fence 0"}));
  EXPECT_TRUE(fails(load_after(engine, {upstream.fence()}).wait(), ErrorCode::FenceFailed));
  EXPECT_TRUE(memory_.untouched());
}

// No driver in the test kernel can fail a fence, so an eventfd is made to answer as a failed sync_file does.
TEST_P(Waiting, ASyncFileThatIsReadableAndHasAnErrorFailsTheLoad) {
  const IoctlHook hook([](int, unsigned long request, void* info) -> std::optional<int> {
    if (request != SYNC_IOC_FILE_INFO) return std::nullopt;
    static_cast<sync_file_info*>(info)->status = -ETIMEDOUT;
    return 0;
  });
  Engine engine = make_engine();
  const Load load = load_after(engine, {first_.fence});
  first_.signal();
  ASSERT_TRUE(fails(load.wait(), ErrorCode::FenceFailed, {"timed out"}));
  EXPECT_EQ(load.wait().error().system_errno(), ETIMEDOUT);
  EXPECT_TRUE(memory_.untouched());
}

TEST_P(Waiting, AFenceThatCantBeWatchedFailsTheLoad) {
  Engine engine = make_engine();
  const Fence unknown = must(Fence::adopt(UniqueFd(open(".", O_PATH))));
  EXPECT_TRUE(fails(load_after(engine, {unknown}).wait(), ErrorCode::FenceFailed, {"can't be watched"}));
}

TEST_P(Waiting, EndsWithItsHandleOrItsEngineAndNeverBeginsItsSink) {
  std::optional<Engine> engine = make_engine();
  StalledSink sink(kSize);
  const std::vector<Read> reads{{scratch_.open(), 0, kSize, sink}};
  const Fence of_dropped = must(engine->submit(reads, {.wait_for = {first_.fence}})).fence();
  EXPECT_EQ(of_dropped.state(), FenceState::Error);

  const Load load = must(engine->submit(reads, {.wait_for = {first_.fence}}));
  const Load empty = must(engine->submit({}, {.wait_for = {first_.fence}}));
  engine.reset();
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Cancelled, {"engine"}));
  EXPECT_TRUE(fails(empty.wait(), ErrorCode::Cancelled));
  EXPECT_EQ(std::pair(sink.begins.load(), sink.finishes.load()), std::pair(0, 0));
}

TEST_P(Waiting, SignalsAndCancelsMayRaceWithSubmitting) {
  Engine engine = make_engine();
  const auto churn = [&] {
    for (int round = 0; round < 300; ++round) {
      const ManualFence fence;
      Load first = must(engine.submit({}, {.wait_for = {fence.fence}}));
      const bool cancels = round % 3 == 0;
      cancels ? first.cancel() : fence.signal();
      ASSERT_EQ(must(engine.submit({}, {.wait_for = {first.fence()}})).wait().ok(), !cancels);
    }
  };
  auto other = std::async(std::launch::async, churn);
  churn();
  other.get();
}

TEST_P(Waiting, OurFencesDescriptorWorksInAnotherProcess) {
  for (const bool succeeds : {true, false}) {
    Engine engine = make_engine();
    const ManualFence child_is_ready;
    StalledSink sink(kSize);
    sink.release();
    if (!succeeds) sink.finish_result = Error(ErrorCode::Io, "rejected");
    const Load load =
        must(engine.submit({{scratch_.open(), 0, kSize, sink}}, {.wait_for = {child_is_ready.fence}}));
    const int fd = must(load.fence().fd());
    EXPECT_TRUE(passes_in_child([&] {
      const Fence theirs = must(Fence::adopt(UniqueFd(dup(fd))));
      EXPECT_EQ(theirs.state(), FenceState::Active);
      child_is_ready.signal();
      EXPECT_EQ(theirs.wait(), succeeds ? FenceState::Signaled : FenceState::Error);
    }));
    EXPECT_EQ(load.wait().ok(), succeeds);
  }
}

}  // namespace
}  // namespace weightlift::testing
