// Loads into real dma-bufs where the kernel has them (see vm/), and everywhere into a memfd that stands in.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <future>

#include "support/callbacks.h"
#include "support/ioctl_hook.h"
#include "support/manual_fence.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

enum class Exporter { StandIn, SystemHeap, Udmabuf };

class DmaBufs : public ::testing::TestWithParam<std::tuple<Exporter, Queue>> {
 protected:
  static constexpr size_t kBlocks = 1 << 20;
  static constexpr size_t kSize = kBlocks + 77;

  static Exporter exporter() { return std::get<Exporter>(GetParam()); }

  void SetUp() override {
    SKIP_WITHOUT_DIRECT_IO();
    if (std::get<Queue>(GetParam()) == Queue::Uring) {
      SKIP_WITHOUT_URING();
    }
    const char* device = exporter() == Exporter::Udmabuf ? "/dev/udmabuf" : "/dev/dma_heap/system";
    if (exporter() != Exporter::StandIn && access(device, R_OK) != 0)
      GTEST_SKIP() << "there is no " << device;
    engine_ = must(Engine::create({.queue = std::get<Queue>(GetParam()), .chunk_bytes = 128 << 10}));
  }

  // Full of guard bytes.
  static Buffer allocate(size_t size = kSize) {
    Buffer buffer = must(exporter() == Exporter::SystemHeap ? Buffer::allocate_dma_buf(size)
                         : exporter() == Exporter::Udmabuf
                             ? Buffer::allocate_udmabuf(size)
                             : Buffer::adopt_dma_buf(UniqueFd(dup(must(Buffer::allocate_memfd(size)).fd()))));
    std::memset(buffer.data(), static_cast<int>(Guarded::kGuard), buffer.size());
    return buffer;
  }

  static bool untouched(const Buffer& buffer) {
    return std::count(buffer.data(), buffer.data() + buffer.size(), Guarded::kGuard) ==
           std::ssize(bytes_of(buffer));
  }

  // The load's bytes, as whoever is given the descriptor sees them.
  ::testing::AssertionResult descriptor_holds_file(int fd) const {
    const Buffer imported = must(Buffer::adopt_dma_buf(UniqueFd(dup(fd))));
    return same_bytes(bytes_of(imported).first(kSize), scratch_.content());
  }

  std::pair<int, int> syncs() const { return {starts_, ends_}; }

  ScratchFile scratch_{kSize};
  std::function<std::optional<int>(int, Sync)> on_sync_;
  std::atomic<int> starts_ = 0;
  std::atomic<int> ends_ = 0;
  IoctlHook hook_{dma_buf_syncs([this](int fd, Sync edge) {
    ++(edge == Sync::Start ? starts_ : ends_);
    return on_sync_ ? on_sync_(fd, edge) : std::nullopt;
  })};
  std::optional<Engine> engine_;
};

std::string exporter_and_queue(const ::testing::TestParamInfo<DmaBufs::ParamType>& info) {
  const auto [exporter, queue] = info.param;
  return (exporter == Exporter::StandIn   ? "stand_in_"
          : exporter == Exporter::Udmabuf ? "udmabuf_"
                                          : "heap_") +
         queue_name({queue, 0});
}
INSTANTIATE_TEST_SUITE_P(, DmaBufs,
                         ::testing::Combine(::testing::Values(Exporter::StandIn, Exporter::SystemHeap,
                                                              Exporter::Udmabuf),
                                            ::testing::Values(Queue::Uring, Queue::Pool)),
                         exporter_and_queue);

TEST_P(DmaBufs, AreFilledDirectlyWithinOneBracket) {
  const size_t descriptors = open_descriptor_count();
  {
    Buffer buffer = allocate();
    on_sync_ = [&](int fd, Sync edge) {
      EXPECT_EQ(fd, buffer.fd());
      EXPECT_TRUE(edge == Sync::Start ? untouched(buffer)
                                      : bool{same_bytes(bytes_of(buffer), scratch_.content())});
      return std::nullopt;
    };
    const Report report = must(engine_->load(scratch_.open(), buffer));
    EXPECT_EQ(exporter() == Exporter::Udmabuf ? report.bytes_in_place : report.bytes_staged, kBlocks);
    EXPECT_TRUE(report.fallbacks.empty());
    EXPECT_EQ(syncs(), std::pair(1, 1));
    EXPECT_EQ(fcntl(buffer.fd(), F_GETFD), exporter() == Exporter::StandIn ? 0 : FD_CLOEXEC);
    EXPECT_TRUE(descriptor_holds_file(buffer.fd()));
    EXPECT_LE(scratch_.cached_bytes(), static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  }
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST_P(DmaBufs, ABarePointerStaysDirectAndIsSyncedOnlyWithItsDescriptor) {
  Buffer mapping = must(Buffer::adopt_dma_buf(UniqueFd(dup(allocate().fd()))));
  const Report report = must(engine_->load(scratch_.open(), {mapping.data(), kSize}));
  EXPECT_TRUE(descriptor_holds_file(mapping.fd()));
  if (exporter() != Exporter::StandIn) {
    EXPECT_EQ(report.bytes_staged, kBlocks);
    EXPECT_TRUE(noted_once(report, "can't pin"));
  }
  EXPECT_EQ(report.bytes_buffered, kSize - kBlocks);
  EXPECT_EQ(syncs(), std::pair(0, 0));

  std::memset(mapping.data(), 0, kSize);
  EXPECT_TRUE(
      must(engine_->load(scratch_.open(), {mapping.data(), kSize, DmaBuf(mapping.fd())})).fallbacks.empty());
  EXPECT_TRUE(descriptor_holds_file(mapping.fd()));
  EXPECT_EQ(syncs(), std::pair(1, 1));
}

TEST_P(DmaBufs, ASmallCachedLoadIsBracketedToo) {
  Buffer buffer = allocate();
  ASSERT_TRUE(engine_->load(scratch_.open(), {.cache = Cache::Buffered}));
  EXPECT_EQ(must(engine_->load(must(scratch_.open().slice(0, 9000)), buffer)).bytes_buffered, 9000U);
  EXPECT_TRUE(same_bytes(bytes_of(buffer).first(9000), scratch_.content().first(9000)));
  EXPECT_EQ(syncs(), std::pair(1, 1));
}

TEST_P(DmaBufs, NothingIsReportedUntilItsBracketHasClosed) {
  Buffer buffer = allocate();
  std::promise<void> closing;
  std::promise<void> may_close;
  on_sync_ = [&](int, Sync edge) {
    if (edge == Sync::End) {
      closing.set_value();
      may_close.get_future().wait();
    }
    return std::nullopt;
  };
  const File file = scratch_.open();
  Load load = must(engine_->submit({{file, 0, 100, buffer}, {file, 100, kSize - 100, {buffer, 100}}}));
  closing.get_future().wait();
  EXPECT_TRUE(engine_->load(file)) << "a slow sync stopped another load";
  EXPECT_EQ(load.next(0ms).kind, Next::Kind::Timeout);
  EXPECT_EQ(load.progress().reads_done, 0U);
  EXPECT_EQ(load.fence().state(), FenceState::Active);
  may_close.set_value();
  EXPECT_EQ(load.next().kind, Next::Kind::Ready);
  EXPECT_EQ(load.next(0ms).kind, Next::Kind::Ready);
  EXPECT_TRUE(load.wait());
}

TEST_P(DmaBufs, EachCompletesWithoutWaitingForTheRestOfTheLoad) {
  Buffer layer = allocate();
  StalledSink sink(100);
  const ScratchFile later(100);
  Load load = must(engine_->submit({{scratch_.open(), 0, kSize, layer}, {later.open(), 0, 100, sink}}));
  const Next first = load.next();
  EXPECT_EQ(std::pair(first.kind, first.index), std::pair(Next::Kind::Ready, size_t{0}));
  EXPECT_EQ(syncs(), std::pair(1, 1));
  sink.release();
  EXPECT_TRUE(load.wait());
}

TEST_P(DmaBufs, LoadsIntoOneTakeTurnsWhateverItsDescriptor) {
  Buffer buffer = allocate();
  Buffer alias = must(Buffer::adopt_dma_buf(UniqueFd(dup(buffer.fd()))));
  const File file = scratch_.open();
  StalledSink sink(100);
  on_sync_ = [&](int, Sync edge) {
    EXPECT_EQ(starts_ - ends_, edge == Sync::Start ? 1 : 0);
    return std::nullopt;
  };
  const Load first = must(engine_->submit({{file, 0, 5000, buffer}, {file, 0, 100, sink}}));
  const Load second = must(engine_->submit({{file, 5000, kSize - 5000, {alias, 5000}}}));
  sink.wait_until_stalled();
  EXPECT_FALSE(second.wait_for(20ms));
  sink.release();
  EXPECT_TRUE(first.wait() && second.wait());
  EXPECT_TRUE(descriptor_holds_file(buffer.fd()));
}

TEST_P(DmaBufs, AnInterruptedSyncIsRetriedAndAFailedOneFailsTheLoad) {
  Buffer buffer = allocate();
  const auto load_with = [&](Sync failing, std::vector<int> errors) {
    starts_ = ends_ = 0;
    on_sync_ = [=](int, Sync edge) mutable -> std::optional<int> {
      if (edge != failing || errors.empty()) return std::nullopt;
      const int error = errors.back();
      errors.pop_back();
      return error;
    };
    Load load = must(engine_->submit({{scratch_.open(), 0, kSize, buffer}}));
    EXPECT_EQ(load.next().kind == Next::Kind::Ready, load.wait().ok());
    return load.wait();
  };
  EXPECT_TRUE(fails(load_with(Sync::Start, {EIO}), ErrorCode::Io, {"start CPU access"}));
  EXPECT_TRUE(untouched(buffer));
  EXPECT_EQ(syncs(), std::pair(1, 0));
  EXPECT_TRUE(fails(load_with(Sync::End, {EIO}), ErrorCode::Io, {"end CPU access"}));
  EXPECT_TRUE(load_with(Sync::Start, {EINTR, EAGAIN}));
  EXPECT_TRUE(load_with(Sync::End, {EINTR, EAGAIN}));
  EXPECT_EQ(syncs(), std::pair(1, 3));
}

TEST_P(DmaBufs, ALoadThatFailsClosesItsBracketAndNamesNothing) {
  Buffer buffer = allocate();
  const File file = scratch_.open();
  ASSERT_EQ(truncate(scratch_.path().c_str(), 500'000), 0);
  Load load = must(engine_->submit({{file, 0, 100, buffer}, {file, 100, kSize - 100, {buffer, 100}}}));
  EXPECT_EQ(load.next().kind, Next::Kind::End);
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Truncated));
  EXPECT_EQ(syncs(), std::pair(1, 1));
}

TEST_P(DmaBufs, TheBracketOpensOnlyAfterTheFences) {
  Buffer buffer = allocate();
  const ManualFence device;
  const Load load =
      must(engine_->submit({{scratch_.open(), 0, kSize, buffer}}, {.wait_for = {device.fence}}));
  EXPECT_FALSE(load.wait_for(20ms));
  EXPECT_EQ(syncs(), std::pair(0, 0));
  device.signal();
  EXPECT_TRUE(load.wait());
  EXPECT_TRUE(descriptor_holds_file(buffer.fd()));
}

TEST(DmaBufDescriptor, ThatIsWrongIsRefusedBeforeAnythingIsWritten) {
  const ScratchFile scratch(100);
  Guarded memory(100);
  Engine engine = must(Engine::create());
  const UniqueFd plain = scratch.descriptor();
  for (const int fd : {-1, 987, plain.get()}) {
    EXPECT_TRUE(fails(engine.submit({{scratch.open(), 0, 100, {memory.data(), 100, DmaBuf(fd)}}}),
                      ErrorCode::InvalidArgument, {std::to_string(fd)}));
  }
  EXPECT_TRUE(memory.untouched());
}

TEST(Udmabuf, OverTheKernelsLimitNamesTheSetting) {
  if (access("/dev/udmabuf", R_OK) != 0) GTEST_SKIP() << "there is no /dev/udmabuf";
  uint64_t limit = 0;
  std::ifstream("/sys/module/udmabuf/parameters/size_limit_mb") >> limit;
  if (limit == 0 || limit > 1024) GTEST_SKIP() << "this kernel sets udmabufs no low limit";
  EXPECT_TRUE(fails(Buffer::allocate_udmabuf((limit << 20U) + 1), ErrorCode::Unsupported, {"size_limit_mb"}));
}

}  // namespace
}  // namespace weightlift::testing
