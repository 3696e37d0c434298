// Single rules of the scheduler, over the simulator.

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>

#include "base/access.h"
#include "base/retry.h"
#include "simulation/simulator.h"
#include "support/callbacks.h"

namespace weightlift::testing {
namespace {

using Submitted = Simulator::Submitted;

class SchedulerTest : public ::testing::Test {
 protected:
  static constexpr size_t kChunk = 65536;
  static constexpr size_t kSize = 40 * kChunk + 123;
  static constexpr uint32_t kDepth = 4;
  static constexpr detail::Limits kLimits{kChunk, kDepth, kDepth, 8 * kChunk};

  Read whole(const SimulatedFile& file, const Destination& to) {
    return {simulator_.add_file(file).file, 0, kSize, to};
  }
  Result<Report> load(const SimulatedFile& file, const LoadOptions& options = {}) {
    return simulator_.load({whole(file, memory_.destination())}, options);
  }
  template <typename Predicate>
  size_t count(const Predicate& predicate) const {
    return static_cast<size_t>(std::count_if(simulator_.log.begin(), simulator_.log.end(), predicate));
  }

  Dice dice_{7};
  Simulator simulator_{dice_, Queue::Auto, kLimits};
  Bytes content_ = random_bytes(kSize);
  Guarded memory_{kSize};
};

TEST_F(SchedulerTest, UnpinnableMemoryIsStagedAfterOneWaveOfRefusals) {
  simulator_.faults.unpinnable = {memory_.bytes()};
  const Report report = must(load({.content = content_}, {.cache = Cache::Direct}));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_EQ(report.bytes_staged, 40 * kChunk);
  EXPECT_TRUE(noted_once(report, "can't pin"));
  EXPECT_LE(count([](const Submitted& read) { return read.in_place; }), kDepth);
}

TEST_F(SchedulerTest, AChunkThatChangesItsRouteHalfReadIsReadAgainWhole) {
  simulator_.faults.unpinnable = {memory_.bytes().subspan(kChunk + 8192)};
  const Report report = must(load({.content = content_, .longest_reply = 4096}, {.cache = Cache::Direct}));
  EXPECT_TRUE(noted_once(report, "can't pin"));
  EXPECT_TRUE(memory_.holds(content_));
}

TEST_F(SchedulerTest, AFileThatRefusesDirectReadsIsNotAskedAgainByThisLoadOrTheNext) {
  const Read read = whole({.content = content_, .direct_error = EINVAL}, memory_.destination());
  EXPECT_TRUE(noted_once(must(simulator_.load({read})), "through the page cache"));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_LE(count([](const Submitted& submitted) { return submitted.direct; }), 2 * kDepth + 1);

  simulator_.log.clear();
  const Report second = must(simulator_.load({read}));
  EXPECT_EQ(second.bytes_buffered, kSize);
  EXPECT_TRUE(noted_once(second, "Invalid argument"));
  EXPECT_EQ(count([](const Submitted& submitted) { return submitted.direct; }), 0U);
}

TEST_F(SchedulerTest, AnUnpinnableLoanGivesWayToTheEnginesStaging) {
  std::vector<std::byte> lent(4 * kChunk);
  MemorySink sink;
  sink.memory = {memory_.data(), kSize};
  sink.lent = {lent.data(), lent.size()};
  simulator_.faults.unpinnable = {lent};
  const Report report = must(
      simulator_.load({whole({.content = content_, .has_buffered = false}, sink)}, {.cache = Cache::Direct}));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_TRUE(noted_once(report, "into the sink's was refused"));
  EXPECT_EQ(simulator_.log.size(), 41U + 1);
}

TEST_F(SchedulerTest, ExplicitDirectFailsRatherThanFallBack) {
  EXPECT_TRUE(fails(load({.content = content_, .has_direct = false}, {.cache = Cache::Direct}),
                    ErrorCode::Unsupported, {"file0", "auto"}));
  EXPECT_TRUE(fails(load({.content = content_, .direct_error = EINVAL}, {.cache = Cache::Direct}),
                    ErrorCode::Io, {"file1", "offset", "auto"}));
  EXPECT_EQ(count([](const Submitted& read) { return !read.direct; }), 0U);
}

TEST_F(SchedulerTest, BlocksLargerThanAChunkAreBuffered) {
  EXPECT_TRUE(noted_once(must(load({.content = content_, .block = 2 * kChunk})), "chunk_bytes"));
  EXPECT_TRUE(memory_.holds(content_));
}

TEST_F(SchedulerTest, ShortUnalignedRepliesStayDirect) {
  const Report report = must(load({.content = content_, .longest_reply = 10'000}));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_EQ(report.bytes_in_place, 40 * kChunk);
}

TEST_F(SchedulerTest, RepliesShorterThanABlockEndUpBuffered) {
  EXPECT_EQ(must(load({.content = content_, .longest_reply = 3000})).bytes_buffered, kSize);
  EXPECT_TRUE(memory_.holds(content_));
}

TEST_F(SchedulerTest, EndlessRetriesAreBounded) {
  for (const int error : {EAGAIN, EINTR}) {
    simulator_.log.clear();
    simulator_.faults.every_read_fails = error;
    const Result<Report> outcome = load({.content = content_});
    ASSERT_TRUE(fails(outcome, ErrorCode::Io, {"offset"}));
    EXPECT_EQ(outcome.error().system_errno(), error);
    EXPECT_LE(simulator_.log.size(), size_t{4} * kDepth * detail::kMostAttempts);
  }
}

TEST_F(SchedulerTest, AnErrorNamesTheFileAndTheOffset) {
  EXPECT_TRUE(fails(load({.content = content_, .bad_offset = 10 * kChunk + 5}, {.cache = Cache::Buffered}),
                    ErrorCode::Io, {"65536 bytes of 'file0' at offset 655360", "Input/output error"}));
  EXPECT_TRUE(fails(load({.content = content_, .shrunk_to = kSize - 1}), ErrorCode::Truncated,
                    {"file1", "offset " + std::to_string(kSize - 1)}));
}

TEST_F(SchedulerTest, ABrokenRingHandsOverToThePoolAndStaysDirect) {
  simulator_.faults.ring_breaks_after = 10;
  const Report report = must(load({.content = content_}));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_EQ(report.queue, Queue::Pool);
  EXPECT_EQ(report.bytes_in_place, 40 * kChunk);
  EXPECT_TRUE(noted_once(report, "Operation not permitted"));
}

TEST_F(SchedulerTest, AHigherPriorityOvertakes) {
  Guarded urgent_memory(kSize);
  const detail::Job* bulk = must(simulator_.submit({whole({.content = content_}, memory_.destination())}));
  simulator_.tick();
  simulator_.log.clear();
  const detail::Job* urgent = must(simulator_.submit(
      {whole({.content = content_}, urgent_memory.destination())}, {.priority = Priority::High}));
  simulator_.run();
  EXPECT_EQ(simulator_.log.back().job, bulk);
  EXPECT_TRUE(std::is_partitioned(simulator_.log.begin(), simulator_.log.end(),
                                  [&](const Submitted& read) { return read.job == urgent; }));
}

TEST_F(SchedulerTest, CachedChunksDoNotWaitForTheDrive) {
  Guarded misaligned(kSize, 1);
  must(simulator_.load({whole({.content = content_, .cached_to = 10 * kChunk}, misaligned.destination())}));
  EXPECT_TRUE(misaligned.holds(content_));
  const auto& log = simulator_.log;
  const auto is_copy = [](const Submitted& read) { return read.offset < 10 * kChunk; };
  EXPECT_LT(std::find_if_not(log.begin(), log.end(), is_copy) - log.begin(), 4) << "nor the drive for them";
  EXPECT_EQ(std::count_if(log.end() - 5, log.end(), is_copy), 0);
}

TEST_F(SchedulerTest, CachedChunksThatWaitAreJoined) {
  Simulator joining(dice_, Queue::Auto,
                    {.chunk_bytes = kChunk,
                     .depth = kDepth,
                     .threads = 1,
                     .staging_bytes = 2 * kChunk,
                     .joined_copy_bytes = 3 * kChunk});
  const File file = joining.add_file({.content = content_, .cached_to = kSize}).file;
  must(joining.load({{file, 0, kSize, memory_.destination()}}));
  EXPECT_TRUE(memory_.holds(content_));
  const auto shorter = [](const Submitted& a, const Submitted& b) { return a.length < b.length; };
  EXPECT_EQ(std::max_element(joining.log.begin(), joining.log.end(), shorter)->length, 3 * kChunk);
}

TEST_F(SchedulerTest, AnUrgentSinkGetsASlotFromLoadsThatHoldThemAll) {
  Simulator tight(dice_, Queue::Auto, {kChunk, kDepth, 1, 2 * kChunk});
  const File file = tight.add_file({.content = content_}).file;
  std::array bulk{Guarded(kSize + 4096), Guarded(kSize + 4096)};
  for (Guarded& memory : bulk)
    must(tight.submit({{file, 0, kSize, memory.destination(MemoryHint::Unpinnable)}}));
  tight.tick();
  tight.log.clear();
  MemorySink sink;
  sink.memory = {memory_.data(), kSize};
  const detail::Job* urgent = must(tight.submit({{file, 0, kChunk, sink}}, {.priority = Priority::High}));
  tight.run();
  const auto first = std::find_if(tight.log.begin(), tight.log.end(),
                                  [&](const Submitted& read) { return read.job == urgent; });
  EXPECT_LE(first - tight.log.begin(), 2);
}

TEST_F(SchedulerTest, EqualPrioritiesTakeTurns) {
  Guarded other(kSize);
  must(simulator_.submit({whole({.content = content_}, memory_.destination())}));
  must(simulator_.submit({whole({.content = content_}, other.destination())}));
  simulator_.run();
  for (size_t i = 1; i < simulator_.log.size(); ++i)
    EXPECT_NE(simulator_.log[i].job, simulator_.log[i - 1].job);
}

TEST_F(SchedulerTest, CancelStartsNoMoreReads) {
  detail::Job* job = must(simulator_.submit({whole({.content = content_}, memory_.destination())}));
  simulator_.tick();
  job->status().cancel();
  simulator_.run();
  EXPECT_EQ(simulator_.log.size(), kDepth);
  EXPECT_TRUE(fails(job->status().outcome(), ErrorCode::Cancelled));
}

TEST_F(SchedulerTest, ABusyRingIsTriedAgainAfterAPause) {
  simulator_.faults.ring_is_busy_for = 20;
  const Report report = must(load({.content = content_}));
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_EQ(report.queue, Queue::Uring);
  EXPECT_TRUE(report.fallbacks.empty());
  EXPECT_GE(report.seconds,
            (20 - detail::kQuickAttempts) * std::chrono::duration<double>(detail::kPause).count());
}

TEST_F(SchedulerTest, ARingThatStaysBusyIsLeftByThatLoadAlone) {
  simulator_.faults.ring_is_busy_for = SIZE_MAX;
  EXPECT_TRUE(noted_once(must(load({.content = content_})), "temporarily unavailable"));
  simulator_.faults.ring_is_busy_for = 0;
  EXPECT_EQ(must(load({.content = content_})).queue, Queue::Uring);
}

TEST_F(SchedulerTest, DevicesShareTheStagingMemoryUntilOneStalls) {
  Guarded other(kSize, 1);
  const Read on_first = whole({.content = content_, .device = 1}, other.destination());
  const Read on_second =
      whole({.content = content_, .device = 2}, memory_.destination(MemoryHint::Unpinnable));
  must(simulator_.submit({on_first}));
  must(simulator_.load({on_second}));
  EXPECT_EQ(simulator_.staging_pools_made(), 1U);

  simulator_.faults.stalls_after[1] = 0;
  must(simulator_.submit({on_first}));
  simulator_.run();
  EXPECT_EQ(simulator_.staging_pools_made(), 1U) << "nobody else needs any";
  for (int round = 0; round < 2; ++round) must(simulator_.load({on_second}));
  EXPECT_EQ(simulator_.staging_pools_made(), 2U);
  simulator_.end_stalls();
  simulator_.run();
}

// An observer sees files in order, so slots that the second device filled would wait for the stall to end.
TEST_F(SchedulerTest, AnObservedLoadThatStallsHoldsNoSlotOfAnotherDevice) {
  Simulator tight(dice_, Queue::Auto, {kChunk, kDepth, kDepth, 8 * kChunk});
  tight.faults.stalls_after[1] = 0;
  const File stalling = tight.add_file({.content = content_, .device = 1}).file;
  const File healthy = tight.add_file({.content = content_, .device = 2}).file;
  Guarded first(kChunk);
  FunctionObserver observer;
  const detail::Job* job = must(
      tight.submit({{stalling, 0, kChunk, first.destination()}, {healthy, 0, kSize, memory_.destination()}},
                   {.observer = &observer}));
  tight.run();
  EXPECT_EQ(tight.log.size(), 1U);
  tight.end_stalls();
  tight.run();
  EXPECT_EQ(job->state(), detail::Job::State::Ended);
  EXPECT_TRUE(memory_.holds(content_));
}

// The second device moves to a new pool with a claim in the first, and is then left with the new one.
TEST_F(SchedulerTest, APoolOutlivesItsSlotsWhenDevicesStallOneAfterAnother) {
  Simulator tight(dice_, Queue::Auto, {kChunk, kDepth, kDepth, 3 * kChunk});
  std::deque<Guarded> memories;
  const auto submit = [&](uint64_t device, size_t size) {
    const File file = tight.add_file({.content = content_, .device = device}).file;
    must(tight.submit({{file, 0, size, memories.emplace_back(size).destination(MemoryHint::Unpinnable)}}));
  };
  const auto run_for = [&](std::chrono::milliseconds time) {
    for (const detail::Time end = tight.time() + time; tight.time() < end; tight.tick()) tight.later([] {});
  };
  using namespace std::chrono_literals;
  tight.faults.stalls_after = {{1, 0}, {2, 0}};
  submit(1, kChunk);
  run_for(200ms);
  submit(2, kChunk);
  run_for(60ms);
  for (size_t pools = 2; pools <= 3; ++pools) {
    submit(3, kSize);
    submit(4, kSize);
    run_for(300ms);
    EXPECT_EQ(tight.staging_pools_made(), pools);
  }
  submit(2, kChunk);
  run_for(10ms);
  tight.end_stalls();
  tight.run();
  for (const Guarded& memory : memories) EXPECT_TRUE(memory.holds(content_.first(memory.bytes().size())));
}

TEST_F(SchedulerTest, AHigherPriorityGetsTheSlotsFirstOnAnotherDeviceToo) {
  Simulator tight(dice_, Queue::Auto, {kChunk, kDepth, kDepth, 2 * kChunk});
  StalledSink bulk(kSize);
  StalledSink urgent(kSize);
  for (StalledSink* sink : {&bulk, &urgent}) {
    sink->release();
    const File file = tight.add_file({.content = content_, .device = sink == &bulk ? 1U : 2U}).file;
    must(tight.submit({{file, 0, kSize, *sink}},
                      {.priority = sink == &bulk ? Priority::Low : Priority::High}));
  }
  tight.run();
  const auto is_bulk = [](const Submitted& read) { return read.file == 0; };
  EXPECT_LE(std::count_if(tight.log.begin(), tight.log.begin() + 40, is_bulk), 2);
}

// How often the scheduler looks at any of `count` small loads, which `after` gives a fence each.
uint64_t visits_for(size_t count, const std::function<Fence(const Fence& first, const Fence& last)>& after) {
  Dice dice(1);
  Simulator simulator(dice, Queue::Auto, {4096, 4, 4, 8 * 4096});
  const File file = simulator.add_file({.content = random_bytes(100)}).file;
  Guarded memory(100);
  const auto start = std::make_shared<detail::LocalFence>();
  const auto first = detail::Access::make<Fence>(start);
  Fence last = first;
  for (size_t i = 0; i < count; ++i) {
    detail::Job* job =
        must(simulator.submit({{file, 0, 100, memory.destination()}}, {.wait_for = {after(first, last)}}));
    last = detail::Access::make<Fence>(job->status().fence());
    simulator.tick();
  }
  start->signal(true);
  simulator.run();
  EXPECT_EQ(simulator.log.size(), count);
  return simulator.scheduler().visits();
}

TEST_F(SchedulerTest, WorkGrowsLinearlyWithTheLoadsThatWait) {
  for (const bool chained : {false, true}) {
    const auto after = [&](const Fence& first, const Fence& last) { return chained ? last : first; };
    const uint64_t few = visits_for(200, after);
    EXPECT_GE(few, 200U);
    EXPECT_LE(visits_for(2000, after), 11 * few) << chained;
  }
}

}  // namespace
}  // namespace weightlift::testing
