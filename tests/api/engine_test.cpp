// What an engine refuses, and the lives of engines and loads.

#include <array>
#include <optional>
#include <thread>

#include "support/callbacks.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

TEST(EngineOptions, OutOfRangeIsNamed) {
  const auto refused = [](const Options& options, const char* word) {
    return fails(Engine::create(options), ErrorCode::InvalidArgument, {word});
  };
  EXPECT_TRUE(refused({.chunk_bytes = 5000}, "chunk_bytes is 5000"));
  EXPECT_TRUE(refused({.chunk_bytes = 512 << 20}, "chunk_bytes"));
  EXPECT_TRUE(refused({.depth = 4097}, "depth is 4097"));
  EXPECT_TRUE(refused({.threads = 1025}, "threads is 1025"));
  EXPECT_TRUE(refused({.chunk_bytes = 8192, .staging_bytes = 16383}, "staging_bytes is 16383"));
  EXPECT_TRUE(refused({.staging_bytes = 1}, "staging_bytes is 1"));
  EXPECT_TRUE(fails(Engine::create({.staging_bytes = SIZE_MAX}), ErrorCode::OutOfResources));
}

TEST(EngineOptions, TheExtremesWork) {
  const ScratchFile scratch(100'001);
  for (const Options& options :
       {Options{.chunk_bytes = 4096, .depth = 1, .threads = 1, .staging_bytes = 8192},
        Options{.chunk_bytes = 64 << 20, .depth = 4096, .threads = 1024}, Options{.staging_bytes = 30'000}}) {
    Guarded memory(100'001, 3);
    EXPECT_TRUE(must(Engine::create(options)).load(scratch.open(), memory.destination()));
    EXPECT_TRUE(memory.holds(scratch.content()));
  }
}

TEST(Submit, ABadReadRefusesTheWholeBatch) {
  const ScratchFile scratch(10'000);
  const File file = scratch.open();
  Engine engine = must(Engine::create());
  Guarded memory(20'000);
  const Destination rest(memory.data() + 100, 19'900);
  Buffer buffer = must(Buffer::allocate(100));
  MemorySink sink;
  const auto with = [&](const Read& read) {
    return engine.submit({{file, 0, 100, {memory.data(), 100}}, read});
  };

  EXPECT_TRUE(fails(with({file, 9'999, 2, rest}), ErrorCode::OutOfRange, {"read 1", "9999", "10000"}));
  EXPECT_TRUE(fails(with({file, 10'001, 0, rest}), ErrorCode::OutOfRange, {"past the end"}));
  EXPECT_TRUE(fails(with({file, 2, UINT64_MAX, rest}), ErrorCode::OutOfRange, {"overflow"}));
  EXPECT_TRUE(fails(with({file, 0, 1, rest, {3, uint64_t{1} << 63}}), ErrorCode::OutOfRange, {"overflow"}));
  EXPECT_TRUE(fails(with({file, 0, 10, rest, {11, 1000}}), ErrorCode::OutOfRange, {"past the end"}));
  EXPECT_TRUE(fails(with({file, 0, 10, rest, {2, 9}}), ErrorCode::InvalidArgument, {"stride"}));
  EXPECT_TRUE(
      fails(with({file, 0, 1, rest, {2, 9}, {{2, 9}}}), ErrorCode::InvalidArgument, {"10 bytes", "stride"}));
  EXPECT_TRUE(
      fails(with({file, 0, 1, rest, {2, 9}, {{3, UINT64_MAX / 2}}}), ErrorCode::OutOfRange, {"overflow"}));
  EXPECT_TRUE(fails(with({file, 0, 1, rest, {2, 9}, {{2, file.size() - 9}}}), ErrorCode::OutOfRange,
                    {"past the end"}));
  EXPECT_TRUE(fails(with({file, 0, 10, {nullptr, 10}}), ErrorCode::InvalidArgument, {"null"}));
  EXPECT_TRUE(fails(with({file, 0, 10, {buffer, 91}}), ErrorCode::OutOfRange, {"100 bytes", "offset 91"}));
  EXPECT_TRUE(fails(with({file, 0, 10, {buffer, UINT64_MAX}}), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(with({file, 0, 10, sink}), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(with({file, 500, 10, {memory.data() + 99, 10}}), ErrorCode::InvalidArgument,
                    {"reads 0 and 1 overlap"}));
  FunctionObserver observer;
  EXPECT_TRUE(
      fails(engine.submit({}, {.order = Order::Given, .observer = &observer}), ErrorCode::InvalidArgument));
  EXPECT_TRUE(memory.untouched());
}

TEST(Submit, ASmallDestinationNamesBothSizesAndASliceFits) {
  const ScratchFile scratch(10'000);
  Engine engine = must(Engine::create());
  Guarded memory(9'999);
  EXPECT_TRUE(fails(engine.load(scratch.open(), memory.destination()), ErrorCode::OutOfRange,
                    {"10000 bytes", "9999 bytes", "slice"}));
  EXPECT_TRUE(memory.untouched());
  EXPECT_TRUE(engine.load(must(scratch.open().slice(0, 9'999)), {memory.data(), 9'999}));
  EXPECT_TRUE(memory.holds(scratch.content().first(9'999)));
}

TEST(Submit, NothingToReadSucceeds) {
  const ScratchFile empty(0);
  Engine engine = must(Engine::create());
  EXPECT_EQ(must(must(engine.submit({})).wait()).bytes, 0U);
  EXPECT_EQ(must(engine.load(empty.open())).buffer.size(), 0U);
  Load load = must(engine.submit({{empty.open(), 0, 0, {nullptr, 0}}}));
  EXPECT_EQ(load.next().kind, Next::Kind::Ready);
  EXPECT_EQ(load.next().kind, Next::Kind::End);
  EXPECT_EQ(load.fence().state(), FenceState::Signaled);
}

class Lifetime : public OnEachQueue {
 protected:
  static constexpr size_t kSize = 4 << 20;
  static Engine small_engine() { return make_engine({.chunk_bytes = 65536, .staging_bytes = 512 << 10}); }
  Load stall(Engine& engine) {
    Load load = must(engine.submit({{scratch_.open(), 0, kSize, sink_}}));
    sink_.wait_until_stalled();
    return load;
  }

  ScratchFile scratch_{kSize};
  StalledSink sink_{kSize};
};
RUN_ON_EACH_QUEUE(Lifetime);

TEST_P(Lifetime, TimedWaitsAndProgress) {
  Engine engine = small_engine();
  Load load = stall(engine);
  EXPECT_FALSE(load.wait_for(5ms));
  EXPECT_EQ(load.next(1ms).kind, Next::Kind::Timeout);
  EXPECT_EQ(load.next(-1ms).kind, Next::Kind::Timeout);
  const auto progress = [&] {
    const Progress now = load.progress();
    return std::tuple(now.bytes_done, now.bytes_total, now.reads_done, now.reads_total);
  };
  EXPECT_EQ(progress(), std::tuple(0, kSize, 0, 1));
  sink_.release();
  EXPECT_TRUE(load.wait_for(std::chrono::milliseconds::max()));
  EXPECT_EQ(progress(), std::tuple(kSize, kSize, 1, 1));
  load.cancel();
  EXPECT_EQ(must(load.wait()).bytes, kSize) << "a cancel after the end changes nothing";
}

TEST_P(Lifetime, ACancelledLoadIsActiveUntilItHasDrained) {
  Engine engine = small_engine();
  Load load = stall(engine);
  load.cancel();
  EXPECT_EQ(load.fence().wait(20ms), FenceState::Active);
  sink_.release();
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Cancelled));
  EXPECT_EQ(load.fence().state(), FenceState::Error);
  EXPECT_FALSE(sink_.finished_complete);
  EXPECT_LT(load.progress().bytes_done, kSize);
}

TEST_P(Lifetime, AStalledSinkLeavesRoomForAnother) {
  Engine engine = small_engine();
  const Load load = stall(engine);
  StalledSink other(kSize);
  other.release();
  EXPECT_TRUE(engine.load(scratch_.open(), other));
  sink_.release();
}

TEST_P(Lifetime, BlockedSinksNeverStopALoadIntoMemory) {
  Engine engine = make_engine({.chunk_bytes = 65536, .threads = 2, .staging_bytes = 512 << 10});
  std::promise<void> unblock;
  const std::shared_future<void> unblocked = unblock.get_future();
  std::array<MemorySink, 10> sinks;
  std::vector<Load> loads;
  for (MemorySink& sink : sinks) {
    sink.memory = sink_.memory;
    sink.on_write = [&](Sink::Chunk chunk, const Sink::Done& done) {
      unblocked.wait();
      sink.complete(chunk, done, Error(ErrorCode::Io, "gone"));
    };
    loads.push_back(must(engine.submit({{scratch_.open(), 0, kSize, sink}})));
  }
  Guarded memory(kSize, 1);
  EXPECT_EQ(must(engine.load(scratch_.open(), memory.destination(), {.cache = Cache::Direct})).bytes_staged,
            kSize);
  EXPECT_TRUE(memory.holds(scratch_.content()));
  unblock.set_value();
}

TEST_P(Lifetime, NothingIsWrittenAfterAHandleIsDestroyed) {
  Engine engine = make_engine({.chunk_bytes = 65536});
  for (size_t round = 0; round < 20; ++round) {
    Guarded memory(kSize, round % 2);
    std::optional<Load> load = must(engine.submit({{scratch_.open(), 0, kSize, memory.destination()}}));
    const Fence fence = load->fence();
    while (load->progress().bytes_done == 0) std::this_thread::yield();
    load.reset();
    EXPECT_NE(fence.state(), FenceState::Active);
    std::memset(memory.data(), static_cast<int>(Guarded::kGuard), kSize);
    must(engine.load(scratch_.open()));  // Gives a stray read the time to land.
    EXPECT_TRUE(memory.untouched());
  }
}

TEST_P(Lifetime, DestroyingTheEngineEndsItsLoadsWhichOutliveIt) {
  std::optional<Engine> engine = small_engine();
  Load load = stall(*engine);
  std::thread destroyer([&] { engine.reset(); });
  EXPECT_FALSE(load.wait_for(20ms));
  sink_.release();
  destroyer.join();
  EXPECT_NE(load.fence().state(), FenceState::Active);
  EXPECT_EQ(sink_.finishes, 1);
  load.cancel();
  const Result<Report> outcome = load.wait();
  EXPECT_TRUE(outcome ? same_bytes(sink_.memory, scratch_.content())
                      : fails(outcome, ErrorCode::Cancelled, {"engine"}));
}

TEST_P(Lifetime, ALoadKeepsItsFileAndBufferAndSurvivesItsSubmitter) {
  Engine engine = small_engine();
  Guarded memory(kSize);
  std::optional<Load> load;
  std::thread([&] {
    Buffer dropped = must(Buffer::allocate(kSize));
    load = must(engine.submit(
        {{scratch_.open(), 0, kSize, dropped}, {scratch_.open(), 0, kSize, memory.destination()}},
        {.cache = Cache::Buffered}));
  }).join();
  EXPECT_TRUE(load && load->wait());
  EXPECT_TRUE(memory.holds(scratch_.content()));
}

TEST_P(Lifetime, NoDescriptorOrThreadLeaks) {
  const auto use_everything = [&] {
    Engine engine = small_engine();
    Guarded memory(kSize, 1);
    must(engine.load(must(File::adopt(scratch_.descriptor())), memory.destination()));
    const UniqueFd borrowed = scratch_.descriptor();
    must(engine.load(must(File::borrow(borrowed.get()))));
    const Load load =
        must(engine.submit({{scratch_.open(), 0, kSize, memory.destination()}}, {.cache = Cache::Buffered}));
    must(load.fence().fd());
  };
  std::thread([] {}).join();  // A sanitizer may start a thread of its own with the first.
  const size_t descriptors = open_descriptor_count();
  const size_t threads = thread_count();
  for (int round = 0; round < 10; ++round) use_everything();
  EXPECT_EQ(open_descriptor_count(), descriptors);
  // A thread stays listed for a moment after it is joined.
  for (int looks = 0; looks < 10'000 && thread_count() > threads; ++looks) std::this_thread::sleep_for(1ms);
  EXPECT_LE(thread_count(), threads);
}

TEST_P(Lifetime, AForkedChildGetsErrorsAndTheParentItsBytes) {
  std::optional<Engine> engine = small_engine();
  const Loaded finished = must(engine->load(scratch_.open()));
  Buffer in_flight = must(Buffer::allocate(kSize));
  std::optional<Load> load =
      must(engine->submit({{scratch_.open(), 0, kSize, in_flight}, {scratch_.open(), 0, kSize, sink_}}));
  sink_.wait_until_stalled();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_TRUE(same_bytes(bytes_of(finished.buffer), scratch_.content()));
    EXPECT_TRUE(fails(engine->submit({}), ErrorCode::Forked));
    EXPECT_TRUE(fails(load->wait(), ErrorCode::Forked));
    EXPECT_EQ(load->fence().wait(), FenceState::Unknown);
    EXPECT_EQ(load->next().kind, Next::Kind::End);
    load.reset();
    engine.reset();
    in_flight = {};
  }));
  sink_.release();
  EXPECT_TRUE(load->wait());
  EXPECT_TRUE(same_bytes(bytes_of(in_flight), scratch_.content()));
}

}  // namespace
}  // namespace weightlift::testing
