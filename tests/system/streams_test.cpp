// Which way real FUSE mounts are read, by the seeks and the handles that their daemon counts.

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "support/callbacks.h"
#include "support/sandbox.h"
#include "system/faulty_fuse.h"

namespace weightlift::testing {
namespace {

class Mounts : public OnEachQueue {
 protected:
  static constexpr size_t kSize = 16 << 20;
  // With this the file has 128 chunks, which is enough for several streams.
  static constexpr size_t kChunk = 128 << 10;
  // So long that no hiccup of a busy machine passes for one.
  static constexpr unsigned kSeekMicroseconds = 100'000;

  void SetUp() override {
    OnEachQueue::SetUp();
    SKIP_WITHOUT_MOUNTS();
    if (access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "there is no /dev/fuse";
  }

  static File bare(const FaultyFuse& fuse) {
    return must(File::adopt(UniqueFd(open(fuse.path().c_str(), O_CLOEXEC)), {.reopen = false}));
  }

  Report load_rightly(const File& file, const LoadOptions& options = {}) {
    Guarded memory(kSize, 1);
    Report report = must(engine().load(file, memory.destination(), options));
    EXPECT_TRUE(memory.holds(content_));
    return report;
  }

  // Made after the daemon has been forked.
  Engine& engine() {
    if (!engine_) engine_ = make_engine({.chunk_bytes = kChunk});
    return *engine_;
  }

  Bytes content_ = random_bytes(kSize);
  std::optional<Engine> engine_;
};
RUN_ON_EACH_QUEUE(Mounts);

TEST_P(Mounts, OfAKnownKindAreReadInAFewStreamsWithNoTest) {
  for (const bool page_cache : {false, true}) {
    FaultyFuse fuse(content_, page_cache, "rclone");
    const Report report = load_rightly(must(File::open(fuse.path())));
    EXPECT_EQ(std::tuple(report.storage, report.way, report.bytes_buffered),
              std::tuple("fuse.rclone", Way::Streams, kSize));
    EXPECT_NE(report.why_way.find("only in order"), std::string::npos);
    EXPECT_EQ(fuse->direct_reads, 0U);
    EXPECT_GE(fuse->seeks, 4U);
    // The kernel may pass on one reader's readahead out of order, so the count is exact only without it.
    if (!page_cache) {
      EXPECT_LE(fuse->seeks, 16U);
    }
    engine_.reset();
  }
}

TEST_P(Mounts, WhoseSeeksAreCostlyAreFoundOutOnce) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  fuse->seek_microseconds = kSeekMicroseconds;
  const Report report = load_rightly(must(File::open(fuse.path())));
  EXPECT_EQ(std::tuple(report.storage, report.way), std::tuple("fuse.faulty", Way::Streams));
  EXPECT_NE(report.why_way.find("a seek on this mount costs far more"), std::string::npos);
  EXPECT_LE(fuse->seeks, 16U);
  EXPECT_EQ(fuse->direct_reads.exchange(0), 4U) << "one for the check, and three for the test";

  EXPECT_EQ(load_rightly(must(File::open(fuse.path()))).way, Way::Streams);
  EXPECT_EQ(fuse->direct_reads, 0U);
}

TEST_P(Mounts, ThatTakeAsLongForAnyReadAreReadDeep) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  fuse->read_microseconds = kSeekMicroseconds / 4;
  std::thread hurry([&] {
    while (fuse->direct_reads < 6 && fuse->reads < 20) usleep(1000);
    fuse->read_microseconds = 0;
  });
  const Report report = load_rightly(must(File::open(fuse.path())));
  hurry.join();
  EXPECT_EQ(std::tuple(report.way, report.bytes_staged), std::tuple(Way::Deep, kSize));
}

TEST_P(Mounts, AreReadInOneStreamThroughADescriptorThatCannotBeOpenedAgain) {
  FaultyFuse fuse(content_, /*page_cache=*/false, "rclone");
  fuse->seek_microseconds = kSeekMicroseconds;
  EXPECT_EQ(load_rightly(bare(fuse)).way, Way::Streams);
  EXPECT_EQ(fuse->opens, 1U);
  EXPECT_EQ(fuse->seeks, 3U) << "two for the test, and one to the start";
}

TEST_P(Mounts, KeepNoBlockOfTheSeekTestCachedWhereItWouldBreakAStream) {
  FaultyFuse fuse(content_, /*page_cache=*/true);
  fuse->seek_microseconds = kSeekMicroseconds;
  const UniqueFd fd(open(fuse.path().c_str(), O_CLOEXEC));
  const File file = bare(fuse);
  // These are enough for a test, which reads between the first of them and the last.
  std::vector<Guarded> memory;
  memory.reserve(16);
  std::vector<Read> reads;
  reads.reserve(16);
  for (size_t index = 0; index < 16; ++index)
    reads.emplace_back(file, index < 15 ? index * 2 : kSize - 1, 1, memory.emplace_back(1).destination());
  EXPECT_NE(must(must(engine().submit(reads)).wait()).why_way.find("costs far more"), std::string::npos);
  EXPECT_EQ(cached_bytes(fd.get(), kSize / 4 * 3), cached_bytes(fd.get(), kSize / 8));
}

TEST_P(Mounts, AreReadInOrderDirectlyIfTheCallerSaysSo) {
  FaultyFuse fuse(content_, /*page_cache=*/false, "rclone");
  EXPECT_EQ(load_rightly(must(File::open(fuse.path())), {.cache = Cache::Direct}).bytes_staged, kSize);
  EXPECT_LE(fuse->seeks, 3U);
}

TEST_P(Mounts, KeepTheirStreamFromOneSmallLoadToTheNext) {
  FaultyFuse fuse(content_, /*page_cache=*/false, "rclone");
  const File file = must(File::open(fuse.path()));
  constexpr size_t kPart = 300'001;
  Guarded memory(kPart);
  for (size_t offset = 0; offset + kPart <= kSize; offset += kPart) {
    EXPECT_TRUE(engine().load(must(file.slice(offset, kPart)), memory.destination()));
    EXPECT_TRUE(memory.holds(content_.subspan(offset, kPart)));
  }
  EXPECT_EQ(fuse->seeks, 1U);
}

TEST_P(Mounts, FeedSinksAndObserversAndShareHandlesAmongEngines) {
  const FaultyFuse fuse(content_, /*page_cache=*/true, "rclone");
  const File file = must(File::open(fuse.path()));
  StalledSink sink(kSize);
  sink.release();
  Engine other = make_engine({.chunk_bytes = kChunk});
  const Load to_sink = must(other.submit({{file, 0, kSize, sink}}));
  FunctionObserver observer;
  uint64_t seen = 0;
  observer.on_chunk = [&](Observer::Chunk chunk) {
    EXPECT_EQ(std::exchange(seen, chunk.offset + chunk.size), chunk.offset);
    return Result<void>();
  };
  load_rightly(file, {.observer = &observer});
  EXPECT_TRUE(to_sink.wait());
  EXPECT_TRUE(same_bytes(sink.memory, content_));
}

TEST_P(Mounts, CloseEveryHandleWithTheFileAndFailWithTheCause) {
  FaultyFuse fuse(content_, /*page_cache=*/false, "rclone");
  engine();
  const size_t descriptors = open_descriptor_count();
  fuse->bad_offset = kSize / 4 * 3;
  EXPECT_TRUE(fails(engine().load(must(File::open(fuse.path()))), ErrorCode::Io, {"at offset"}));
  EXPECT_GT(fuse->opens, 2U);
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

}  // namespace
}  // namespace weightlift::testing
