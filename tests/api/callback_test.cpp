// Sinks and observers, on the engine's real threads.

#include <future>
#include <thread>

#include "support/callbacks.h"

namespace weightlift::testing {
namespace {

class Callbacks : public OnEachQueue {
 protected:
  static constexpr size_t kSize = (2 << 20) + 77;
  static constexpr size_t kChunk = 65536;

  Callbacks() { sink_.memory = {memory_.data(), kSize}; }
  Result<Report> load(const Destination& to, Observer* observer = nullptr) {
    return make_engine({.chunk_bytes = kChunk})
        .load(scratch_.open(), to, {.cache = Cache::Direct, .observer = observer});
  }

  ScratchFile scratch_{kSize};
  Guarded memory_{kSize};
  MemorySink sink_;
  FunctionObserver observer_;
  Error planted_{ErrorCode::Io, "the device is on fire", 42};
};
RUN_ON_EACH_QUEUE(Callbacks);

TEST_P(Callbacks, ASinkMayCompleteOnOtherThreads) {
  std::vector<std::future<void>> copies;
  sink_.on_write = [&](Sink::Chunk chunk, const Sink::Done& done) {
    copies.push_back(std::async(std::launch::async, [this, chunk, done] { sink_.complete(chunk, done); }));
  };
  const Report report = must(load(sink_));
  EXPECT_TRUE(memory_.holds(scratch_.content()));
  EXPECT_EQ(std::tuple(report.bytes_staged, report.bytes_buffered), std::tuple(2 << 20, 77));
  EXPECT_EQ(sink_.finishes, 1);
  EXPECT_TRUE(sink_.finished_complete);
}

TEST_P(Callbacks, ASinkMayLendTheStagingMemory) {
  Guarded lent(3 * kChunk, 1);
  sink_.lent = {lent.data(), 3 * kChunk};
  sink_.on_write = [&](Sink::Chunk chunk, const Sink::Done& done) {
    EXPECT_TRUE(chunk.data >= lent.data() && chunk.data + chunk.size <= lent.data() + 3 * kChunk);
    sink_.complete(chunk, done);
  };
  EXPECT_EQ(must(load(sink_)).bytes_staged, 2U << 20);
  EXPECT_TRUE(memory_.holds(scratch_.content()));
  EXPECT_TRUE(lent.holds(lent.bytes()));

  sink_.on_write = nullptr;
  sink_.lent.size = kChunk;
  EXPECT_TRUE(noted_once(must(load(sink_)), "no aligned chunk"));
}

TEST_P(Callbacks, ALoadThatWaitsForTheirThreadCanBeCancelled) {
  Engine engine = make_engine({.chunk_bytes = kChunk, .threads = 1});
  std::promise<void> entered;
  std::promise<void> released;
  observer_.on_finish = [&] {
    entered.set_value();
    released.get_future().wait();
    return Result<void>();
  };
  const Load blocking = must(engine.submit({}, {.observer = &observer_}));
  entered.get_future().wait();

  FunctionObserver never_called;
  never_called.on_chunk = [](Observer::Chunk) -> Result<void> { std::abort(); };
  Load waiting =
      must(engine.submit({{scratch_.open(), 0, kSize, memory_.destination()}}, {.observer = &never_called}));
  while (waiting.progress().bytes_done == 0) std::this_thread::yield();
  waiting.cancel();
  EXPECT_TRUE(waiting.wait_for(std::chrono::seconds(20)));
  released.set_value();
  EXPECT_TRUE(fails(waiting.wait(), ErrorCode::Cancelled));
}

TEST_P(Callbacks, ASinkWithNothingToReceiveIsStillBegunAndFinished) {
  EXPECT_TRUE(make_engine().load(must(scratch_.open().slice(0, 0)), sink_));
  EXPECT_EQ(std::tuple(sink_.begins.load(), sink_.writes.load(), sink_.finishes.load()), std::tuple(1, 0, 1));
}

static_assert(!std::is_constructible_v<Destination, Sink*, size_t>);
static_assert(!std::is_constructible_v<Destination, Buffer*, size_t>);
static_assert(!std::is_constructible_v<Destination, std::vector<char>*, size_t>);
static_assert(std::is_constructible_v<Destination, float*, size_t>);

TEST_P(Callbacks, RowsReachASinkPacked) {
  const Read column{scratch_.open(), 0, 2, sink_, {8192, 8}};
  Engine engine = make_engine();
  ASSERT_TRUE(must(engine.submit({column})).wait());
  EXPECT_LE(sink_.writes, 2);
  for (size_t row = 0; row < 8192; ++row) {
    ASSERT_TRUE(same_bytes(memory_.bytes().subspan(2 * row, 2), scratch_.content().subspan(8 * row, 2)));
  }
}

TEST_P(Callbacks, EachSinkCallCanFailTheLoad) {
  sink_.finish_result = planted_;
  EXPECT_TRUE(fails(load(sink_), ErrorCode::Io, {"on fire"}));

  sink_.finish_result = {};
  sink_.on_write = [&](Sink::Chunk chunk, const Sink::Done& done) { sink_.complete(chunk, done, planted_); };
  EXPECT_TRUE(fails(load(sink_), ErrorCode::Io, {"on fire"}));
  EXPECT_FALSE(sink_.finished_complete);

  sink_.begin_result = planted_;
  sink_.writes = 0;
  EXPECT_TRUE(fails(load(sink_), ErrorCode::Io, {"on fire"}));
  EXPECT_EQ(sink_.writes, 0);
  EXPECT_EQ(sink_.finishes, 2);
}

TEST_P(Callbacks, AnObserverSeesTheFileInOrderAndNeverTheDestination) {
  std::vector<std::byte> seen;
  observer_.on_chunk = [&](Observer::Chunk chunk) {
    EXPECT_EQ(chunk.offset, seen.size());
    EXPECT_NE(chunk.data, memory_.data() + chunk.offset);
    seen.insert(seen.end(), chunk.data, chunk.data + chunk.size);
    return Result<void>();
  };
  ASSERT_TRUE(load(memory_.destination(), &observer_));
  EXPECT_TRUE(same_bytes(seen, scratch_.content()));
  EXPECT_TRUE(memory_.holds(scratch_.content()));
}

TEST_P(Callbacks, TheFenceWaitsForTheVerdictButNextDoesNot) {
  std::promise<void> decide;
  observer_.on_finish = [&]() -> Result<void> {
    decide.get_future().wait();
    return planted_;
  };
  Engine engine = make_engine();
  Load load = must(engine.submit({{scratch_.open(), 0, kSize, sink_}}, {.observer = &observer_}));
  EXPECT_EQ(load.next().kind, Next::Kind::Ready);
  EXPECT_EQ(load.fence().state(), FenceState::Active);
  decide.set_value();
  EXPECT_EQ(load.fence().wait(), FenceState::Error);
  EXPECT_EQ(load.wait().error().system_errno(), 42);
  EXPECT_FALSE(sink_.finished_complete);
}

}  // namespace
}  // namespace weightlift::testing
