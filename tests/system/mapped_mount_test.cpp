// Mappings and Cache::Keep on a real mount that fails, stalls and counts its reads.

#include <unistd.h>

#include <thread>

#include "system/faulty_fuse.h"

namespace weightlift::testing {
namespace {

class MappedMount : public ::testing::Test {
 protected:
  static constexpr size_t kSize = (12 << 20) + 123;

  void SetUp() override {
    SKIP_WITHOUT_MOUNTS();
    if (access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "there is no /dev/fuse";
  }

  Bytes content_ = random_bytes(kSize);
};

TEST_F(MappedMount, IsFilledAndCalledRisky) {
  for (const char* subtype : {"faulty", "rclone"}) {
    for (const bool page_cache : {true, false}) {
      FaultyFuse fuse(content_, page_cache, subtype);
      Engine engine = must(Engine::create());
      Mapped mapped = must(engine.map(must(File::open(fuse.path()))));
      EXPECT_TRUE(noted_once(must(mapped.load.wait()), "is risky on"));
      const size_t reads = fuse->reads;
      EXPECT_TRUE(same_bytes(bytes_of(mapped.buffer), content_));
      EXPECT_LE(fuse->reads - reads, 4U) << "it wasn't resident";
    }
  }
}

TEST_F(MappedMount, ThatPassesTheCacheByStaysResidentThroughLaterLoads) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  Engine engine = must(Engine::create());
  const File file = must(File::open(fuse.path()));
  Mapped mapped = must(engine.map(file));
  must(mapped.load.wait());
  must(must(engine.submit({{file, 0, 4096, Destination::in_mapping(mapped.buffer)}})).wait());
  const size_t reads = fuse->reads;
  EXPECT_TRUE(same_bytes(bytes_of(mapped.buffer), content_));
  EXPECT_LE(fuse->reads - reads, 4U);
}

TEST_F(MappedMount, ThatFailsGivesAnErrorAndNoSignal) {
  for (const char* subtype : {"faulty", "rclone"}) {
    FaultyFuse fuse(content_, /*page_cache=*/true, subtype);
    fuse->bad_offset = 7'000'000;
    Engine engine = must(Engine::create());
    const File file = must(File::open(fuse.path()));
    EXPECT_TRUE(fails(must(engine.map(file)).load.wait(), ErrorCode::Io, {fuse.path()}));
    EXPECT_TRUE(fails(engine.load(file, {.cache = Cache::Keep}), ErrorCode::Io, {fuse.path()}));
    EXPECT_LT(must(file.cached_bytes()), kSize);
    fuse->bad_offset = FuseState::kNever;
    EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(file, {.cache = Cache::Keep})).buffer), content_));
  }
}

TEST_F(MappedMount, ThatHasShrunkGivesAnErrorAndNoZeros) {
  FaultyFuse fuse(content_, /*page_cache=*/true);
  Engine engine = must(Engine::create());
  const File file = must(File::open(fuse.path()));
  fuse->shrunk_to = kSize - 50;
  EXPECT_TRUE(fails(must(engine.map(file)).load.wait(), ErrorCode::Truncated));
}

TEST_F(MappedMount, ThatStallsHoldsUpNoOtherLoad) {
  FaultyFuse fuse(content_, /*page_cache=*/true, "rclone");
  const ScratchFile healthy(kSize);
  Engine engine = must(Engine::create());
  const File file = must(File::open(fuse.path()));
  fuse->stalls = true;
  Mapped stalled = must(engine.map(file));
  while (!fuse->is_stalled) std::this_thread::yield();
  // Should this thread be held up after all, the stall ends and the test fails.
  std::atomic<bool> done = false;
  const std::jthread rescuer([&] {
    for (int tick = 0; tick < 2000 && !done; ++tick)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    fuse->stalls = false;
  });
  EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(healthy.open())).buffer), healthy.content()));
  EXPECT_TRUE(must(engine.map(healthy.open())).load.wait());
  EXPECT_TRUE(fuse->stalls);
  done = true;
  EXPECT_TRUE(stalled.load.wait());
}

}  // namespace
}  // namespace weightlift::testing
