// Mappings, and the loads that make them resident.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/callbacks.h"
#include "support/manual_fence.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

class Mappings : public ::testing::Test {
 protected:
  static constexpr size_t kSize = (15 << 20) + 123;

  // Touching a page would read it, so the cache is asked first. The kernel may reclaim some meanwhile.
  void expect_filled(const Buffer& mapping, size_t offset = 0) const {
    EXPECT_GE(scratch_.cached_bytes(), mapping.size() / 2);
    EXPECT_TRUE(same_bytes(bytes_of(mapping), scratch_.content().subspan(offset, mapping.size())));
  }

  ScratchFile scratch_{kSize};
  Engine engine_ = must(Engine::create());
};

TEST_F(Mappings, AreFilledInTheBackgroundAndOutliveTheirFile) {
  const ManualFence start;
  Mapped mapped = must(engine_.map(scratch_.open(), {.wait_for = {start.fence}}));
  EXPECT_EQ(mapped.load.fence().state(), FenceState::Active);
  EXPECT_EQ(mapped.load.progress().bytes_total, kSize);
  start.signal();
  const Report report = must(mapped.load.wait());
  EXPECT_EQ(report.bytes, kSize);
  EXPECT_EQ(report.bytes_mapped, kSize);
  EXPECT_EQ(report.bytes_in_place + report.bytes_staged + report.bytes_buffered, 0U);
  EXPECT_EQ(mapped.buffer.fd(), -1);
  expect_filled(mapped.buffer);
}

TEST_F(Mappings, ReadNothingThatIsCached) {
  uint64_t read = kSize;
  for (int attempt = 0; attempt < 5 && read > 0; ++attempt)  // The kernel may reclaim some meanwhile.
    read = must(must(engine_.map(scratch_.open())).load.wait()).bytes_read;
  EXPECT_EQ(read, 0U);
}

TEST_F(Mappings, ReadWhatFollowsACachedPartInUsualRequests) {
  const ScratchFile large(0);
  ASSERT_EQ(truncate(large.path().c_str(), 160 << 20), 0);
  const File file = large.open();
  must(must(engine_.map(must(file.slice(0, 70 << 20)))).load.wait());
  EXPECT_LE(must(must(engine_.map(file)).load.wait()).largest_request_bytes, 4U << 20);
}

TEST_F(Mappings, ShowAnyWindow) {
  for (const Extent window : {Extent{0, 0}, {5, 1}, {4095, 2}, {(2 << 20) + 77, 5 << 20}, {kSize - 9, 9}}) {
    Mapped mapped = must(engine_.map(must(scratch_.open().slice(window.offset, window.length))));
    EXPECT_EQ(must(mapped.load.wait()).bytes_mapped, window.length);
    EXPECT_EQ(mapped.buffer.size(), window.length);
    expect_filled(mapped.buffer, static_cast<size_t>(window.offset));
  }
}

TEST_F(Mappings, OfASmallRangeReadLittleElse) {
  SKIP_WITHOUT_DIRECT_IO();
  if (scratch_.cached_bytes() != 0) GTEST_SKIP() << "this filesystem keeps the file cached";
  const File file = scratch_.open();
  Buffer mapping = must(Buffer::map(file));
  EXPECT_EQ(scratch_.cached_bytes(), 0U);
  must(must(engine_.submit({{file, 8 << 20, 10'000, Destination::in_mapping(mapping, 8 << 20)}})).wait());
  EXPECT_GE(scratch_.cached_bytes(), 10'000U);
  EXPECT_LE(scratch_.cached_bytes(), 128U << 10);
}

TEST_F(Mappings, KeepWritesToThemselvesEvenThroughALoad) {
  const File file = scratch_.open();
  Buffer mapping = must(Buffer::map(file));
  std::memset(mapping.data() + 5000, 7, 100);
  must(engine_.load(file, Destination::in_mapping(mapping)));
  EXPECT_EQ(std::count(mapping.data() + 5000, mapping.data() + 5100, std::byte{7}), 100);
  EXPECT_TRUE(same_bytes(bytes_of(must(engine_.load(file)).buffer), scratch_.content()));
}

TEST_F(Mappings, AreFilledInTheCallersOrderBesideCopies) {
  constexpr size_t kPart = 1 << 20;
  const File file = scratch_.open();
  Buffer mapping = must(Buffer::map(file));
  Guarded copy(kPart);
  std::vector<Read> reads;
  for (const size_t part : {12U, 2U, 7U})
    reads.push_back({file, part * kPart, kPart, Destination::in_mapping(mapping, part * kPart)});
  reads.push_back({file, 2 * kPart + 1, kPart, copy.destination()});
  Engine serial = must(Engine::create({.depth = 1}));
  Load load = must(serial.submit(reads, {.order = Order::Given}));
  for (size_t index = 0; index < reads.size(); ++index) EXPECT_EQ(load.next().index, index);
  EXPECT_EQ(must(load.wait()).bytes_mapped, 3 * kPart);
  EXPECT_TRUE(copy.holds(scratch_.content().subspan(2 * kPart + 1, kPart)));
}

TEST_F(Mappings, StayUsableAfterACancel) {
  const ManualFence never;
  Mapped mapped = must(engine_.map(scratch_.open(), {.wait_for = {never.fence}}));
  mapped.load.cancel();
  EXPECT_TRUE(fails(mapped.load.wait(), ErrorCode::Cancelled));
  EXPECT_TRUE(same_bytes(bytes_of(mapped.buffer), scratch_.content()));
}

TEST_F(Mappings, AreInheritedByAForkedChild) {
  Mapped mapped = must(engine_.map(scratch_.open()));
  EXPECT_TRUE(passes_in_child([&] { EXPECT_TRUE(same_bytes(bytes_of(mapped.buffer), scratch_.content())); }));
  EXPECT_TRUE(mapped.load.wait());
}

TEST_F(Mappings, OfAFileThatHasShrunkFailWithNoSignal) {
  const File file = scratch_.open();
  Buffer mapping = must(Buffer::map(file));
  // The first loses bytes of the last page alone, which no fault would tell.
  for (const off_t size : {off_t{kSize - 1}, off_t{8 << 20}, off_t{100}, off_t{0}}) {
    ASSERT_EQ(truncate(scratch_.path().c_str(), size), 0);
    EXPECT_TRUE(
        fails(engine_.load(file, Destination::in_mapping(mapping)), ErrorCode::Truncated, {scratch_.path()}))
        << size;
  }
}

TEST_F(Mappings, RefuseReadsOfOtherBytesAndOptionsThatCannotApply) {
  const File file = scratch_.open();
  const ScratchFile other(100);
  Buffer mapping = must(Buffer::map(file));
  Buffer owned = must(Buffer::allocate(100));
  for (const Read& read : {Read{file, 1, 10, Destination::in_mapping(mapping)},
                           Read{other.open(), 0, 10, Destination::in_mapping(mapping)},
                           Read{file, 0, 10, Destination::in_mapping(owned)}, Read{file, 0, 10, mapping},
                           Read{file, 0, 10, Destination::in_mapping(mapping), {2, 20}}}) {
    EXPECT_TRUE(fails(engine_.submit({read}), ErrorCode::InvalidArgument, {"only the bytes that it maps"}));
  }
  // A small blocking load may otherwise be read at once, on this thread.
  EXPECT_TRUE(fails(engine_.load(must(file.slice(4096, 4096)), mapping), ErrorCode::InvalidArgument,
                    {"only the bytes that it maps"}));
  FunctionObserver observer;
  EXPECT_TRUE(fails(engine_.map(file, {.observer = &observer}), ErrorCode::InvalidArgument, {"observer"}));
  EXPECT_TRUE(fails(engine_.map(file, {.cache = Cache::Direct}), ErrorCode::InvalidArgument));
  if (uring_is_available()) {
    EXPECT_TRUE(fails(must(Engine::create({.queue = Queue::Uring})).map(file), ErrorCode::Unsupported));
  }
}

TEST_F(Mappings, NeedNoRightToOpenFiles) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan kills a forked child that starts a thread";
#endif
  if (!landlock_is_available()) GTEST_SKIP() << "this kernel has no Landlock";
  SKIP_WITHOUT_DIRECT_IO();
  EXPECT_TRUE(passes_in_child([&] {
    UniqueFd direct = scratch_.descriptor(O_DIRECT);
    forbid_opening_files();
    Engine engine = must(Engine::create());
    Mapped mapped = must(engine.map(must(File::adopt(std::move(direct)))));
    EXPECT_EQ(must(mapped.load.wait()).bytes_mapped, kSize);
    EXPECT_TRUE(same_bytes(bytes_of(mapped.buffer), scratch_.content()));
  }));
}

// So it is before Linux 5.14, which lacks the advice that fills a mapping.
TEST_F(Mappings, AreFilledWithoutAnyAdvice) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan kills a forked child that starts a thread";
#endif
  if (!seccomp_is_available()) GTEST_SKIP() << "this kernel has no seccomp filters";
  EXPECT_TRUE(passes_in_child([&] {
    refuse_calls({SYS_madvise}, EINVAL);
    Engine engine = must(Engine::create());
    const File file = scratch_.open();
    Mapped mapped = must(engine.map(file));
    EXPECT_EQ(must(mapped.load.wait()).bytes_mapped, kSize);
    expect_filled(mapped.buffer);
    ASSERT_EQ(truncate(scratch_.path().c_str(), 5 << 20), 0);
    EXPECT_TRUE(fails(must(engine.map(file)).load.wait(), ErrorCode::Truncated));
  }));
}

}  // namespace
}  // namespace weightlift::testing
