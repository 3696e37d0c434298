// What a report and a tracer say of where a load's bytes and time went.

#include <algorithm>
#include <array>
#include <thread>

#include "support/callbacks.h"
#include "support/manual_fence.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

class Reports : public OnEachQueue {
 protected:
  static constexpr size_t kSize = 16 << 20;

  ScratchFile scratch_{kSize};
  File file_ = scratch_.open();
};
RUN_ON_EACH_QUEUE(Reports);

TEST_P(Reports, CountTheRequestsAndNameTheWay) {
  Engine engine = make_engine({.chunk_bytes = 1 << 20});
  const Report direct = must(engine.load(file_, {.cache = Cache::Direct})).report;
  EXPECT_EQ(std::tuple(direct.requests, direct.largest_request_bytes, direct.way),
            std::tuple(16, 1 << 20, Way::Deep));
  EXPECT_FALSE(direct.storage.empty() || direct.why_way.empty());
  EXPECT_EQ(direct.why_staged, "");
  EXPECT_FALSE(direct.huge_pages.has_value());
  EXPECT_EQ(direct.copy_seconds + direct.sink_seconds, 0);
  EXPECT_GT(direct.fault_seconds, 0);

  const Report buffered = must(engine.load(file_, {.cache = Cache::Buffered})).report;
  EXPECT_EQ(std::tuple(buffered.requests, buffered.way), std::tuple(16, Way::Streams));
  const Report cached = must(engine.load(file_)).report;
  EXPECT_EQ(cached.why_way, "it was in the page cache");
  EXPECT_GT(cached.copy_seconds, 0);
  EXPECT_EQ(must(must(engine.submit({})).wait()).storage, "");
}

TEST_P(Reports, SayWhyBytesWereStaged) {
  Engine engine = make_engine();
  Guarded aligned(kSize);
  Guarded misaligned(kSize, 16);
  StalledSink sink(kSize);
  sink.release();
  FunctionObserver observer;
  const auto reason_has = [&](const char* word, const Read& read, const LoadOptions& options = {}) {
    const std::string reason = must(must(engine.submit({read}, options)).wait()).why_staged;
    EXPECT_NE(reason.find(word), std::string::npos) << reason;
  };
  reason_has("small pages", {file_, 0, kSize, aligned.destination()});
  reason_has("line up", {file_, 0, kSize, misaligned.destination(MemoryHint::HugePages)});
  reason_has("can't read directly", {file_, 0, kSize, aligned.destination(MemoryHint::Unpinnable)});
  reason_has("sink", {file_, 0, kSize, sink});
  reason_has("observer", {file_, 0, kSize, aligned.destination()}, {.observer = &observer});
  reason_has("small pieces", {file_, 0, 100, aligned.destination(), {1000, 1000}});
}

// Sleeps give lower bounds, which hold on any machine.
TEST_P(Reports, ChargeASlowSinkAndAFenceToThemselves) {
  Engine engine = make_engine();
  std::vector<std::byte> memory(kSize);
  MemorySink sink;
  sink.memory = memory;
  sink.on_write = [&](Sink::Chunk chunk, const Sink::Done& done) {
    std::this_thread::sleep_for(5ms);
    sink.complete(chunk, done);
  };
  const ManualFence fence;
  const Load load = must(engine.submit({{file_, 0, kSize, sink}}, {.wait_for = {fence.fence}}));
  std::this_thread::sleep_for(30ms);
  fence.signal();
  const Report report = must(load.wait());
  EXPECT_GE(report.sink_seconds, 0.005 * sink.writes);
  EXPECT_GE(report.wait_seconds, 0.03);
  for (const double work : {report.storage_seconds, report.sink_seconds})
    EXPECT_LE(work + report.wait_seconds, report.seconds + 1e-9);
}

TEST_P(Reports, ATracerSeesEveryByteReadAndCopiedOnce) {
  struct Sums final : Tracer {
    void record(const Span& span) noexcept override {
      EXPECT_TRUE(start <= span.begin && span.begin <= span.end);
      EXPECT_EQ(span.file != nullptr ? span.file : "", span.bytes > 0 ? path : "");
      bytes.at(static_cast<size_t>(span.work)) += span.bytes;
    }
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    std::string path;
    std::array<uint64_t, 4> bytes{};
  };
  Engine engine = must(Engine::create());
  for (const size_t size : {kSize, size_t{4096}}) {
    Sums sums;
    sums.path = scratch_.path();
    Guarded memory(size, 1);
    EXPECT_TRUE(engine.load(must(file_.slice(0, size)), memory.destination(),
                            {.cache = Cache::Direct, .tracer = &sums}));
    EXPECT_EQ(sums.bytes, (std::array<uint64_t, 4>{size, 0, size, 0}));
  }
}

TEST_P(Reports, ScatteredRowsLeaveNothingCachedAndALoneRangeOnlyItsEdges) {
  constexpr size_t kRows = 200;
  constexpr size_t kApart = kSize / kRows;
  Engine engine = make_engine();
  for (const size_t row_bytes : {size_t{256}, size_t{4096}}) {
    Guarded memory(kRows * row_bytes);
    std::vector<Read> reads;
    reads.reserve(kRows);
    for (size_t row = 0; row < kRows; ++row)
      reads.push_back({file_, row * kApart + 8, row_bytes, memory.destination().after(row * row_bytes)});
    EXPECT_EQ(must(must(engine.submit(reads)).wait()).bytes_buffered, 0U);
    EXPECT_EQ(scratch_.cached_bytes(), 0U);
    for (size_t row = 0; row < kRows; ++row) {
      EXPECT_TRUE(same_bytes(memory.bytes().subspan(row * row_bytes, row_bytes),
                             scratch_.content().subspan(row * kApart + 8, row_bytes)));
    }
  }
  EXPECT_EQ(must(engine.load(must(file_.slice(0, 100'000)))).report.bytes_buffered, 100'000U % 4096);
}

TEST(BlockingLoad, OfAFewWholeBlocksIsOneDirectPreadUnlessASettingForbids) {
  SKIP_WITHOUT_DIRECT_IO();
  SKIP_WITHOUT_URING();
  const ScratchFile scratch(2 << 20);
  const auto queue_of = [&](size_t size, const Options& options, const LoadOptions& how = {}) {
    Guarded memory(size);
    const Report report = must(must(Engine::create(options))
                                   .load(must(scratch.open().slice(8192, size)), memory.destination(), how));
    EXPECT_TRUE(memory.holds(scratch.content().subspan(8192, size)));
    EXPECT_EQ(report.bytes_in_place, size);
    EXPECT_EQ(scratch.cached_bytes(), 0U);
    return report.queue;
  };
  EXPECT_EQ(queue_of(4096, {}), Queue::Pool);
  EXPECT_EQ(queue_of(1 << 20, {}, {.cache = Cache::Direct}), Queue::Pool);
  EXPECT_EQ(queue_of(4096, {.queue = Queue::Uring}), Queue::Uring);
  EXPECT_EQ(queue_of(4096, {.depth = 4}), Queue::Uring);
  EXPECT_EQ(queue_of(8192, {.chunk_bytes = 4096}), Queue::Uring);
  EXPECT_EQ(queue_of(4096, {}, {.priority = Priority::Low}), Queue::Uring);
}

}  // namespace
}  // namespace weightlift::testing
