// What a load that has ended, and an engine that is idle, still hold.

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "support/callbacks.h"
#include "support/manual_fence.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

class Resources : public OnEachQueue {
 protected:
  static constexpr size_t kSize = (6 << 20) + 77;

  static bool soon(const std::function<bool()>& holds) {
    for (int tries = 0; tries < 2000 && !holds(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return holds();
  }

  // Not counting the kernel's workers for io_uring, which come and go as it pleases.
  static size_t engine_threads(const std::string& prefix = "weightlift-") {
    size_t count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      count += name.starts_with(prefix) ? 1U : 0U;
    }
    return count;
  }

  static bool is_resident(const std::byte* byte) {
    const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    unsigned char state = 0;
    return mincore(const_cast<std::byte*>(byte - reinterpret_cast<uintptr_t>(byte) % page), 1, &state) == 0 &&
           (state & 1U) != 0;
  }

  bool file_is_mapped() const {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.ends_with(std::filesystem::path(scratch_.path()).filename().string())) return true;
    }
    return false;
  }

  ScratchFile scratch_{kSize};
  File file_ = scratch_.open();
};
RUN_ON_EACH_QUEUE(Resources);

TEST_P(Resources, ThreadsAreNamedForTheirWork) {
  Engine engine = make_engine();
  StalledSink sink(kSize);
  Guarded memory(kSize, 1);
  const Load load = must(engine.submit({{file_, 0, kSize, sink}, {file_, 0, kSize, memory.destination()}}));
  sink.wait_until_stalled();
  const auto has_thread = [](const std::string& wanted) {
    return soon([&] { return engine_threads(wanted) > 0; });
  };
  EXPECT_TRUE(has_thread("weightlift-loop") && has_thread("weightlift-copy") &&
              has_thread("weightlift-sink"));
  EXPECT_TRUE(GetParam() == Queue::Uring || has_thread("weightlift-read"));
  sink.release();
}

TEST_P(Resources, ALoadLetsGoOfEachBufferWhenItsReadsAreNamed) {
  Engine engine = make_engine();
  const size_t descriptors = open_descriptor_count();
  const auto submit = [&] {
    Buffer shared = must(Buffer::allocate_memfd(kSize));
    return must(engine.submit({{file_, 0, 100, shared}, {file_, 100, kSize - 100, {shared, 100}}}));
  };
  Load load = submit();
  ASSERT_TRUE(load.wait());
  for (int read = 0; read < 2; ++read) {
    EXPECT_EQ(open_descriptor_count(), descriptors + 1);
    EXPECT_EQ(load.next().kind, Next::Kind::Ready);
  }
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST_P(Resources, ALoadThatWaitsOrHasEndedMapsNoFile) {
  Engine engine = make_engine();
  Guarded memory(kSize);
  const std::vector<Read> reads{{file_, 0, kSize, memory.destination()}};
  const Load at_once = must(engine.submit(reads));
  ASSERT_TRUE(at_once.wait());
  EXPECT_FALSE(file_is_mapped());

  const ManualFence device;
  const Load waiting = must(engine.submit(reads, {.wait_for = {device.fence}}));
  EXPECT_FALSE(file_is_mapped());
  device.signal();
  ASSERT_TRUE(waiting.wait());
  EXPECT_FALSE(file_is_mapped());
}

TEST_P(Resources, AnIdleEngineGivesBackItsThreadsAndItsStagingMemory) {
  Engine engine = make_engine();
  for (int round = 0; round < 2; ++round) {
    const std::byte* staged = nullptr;
    FunctionObserver observer;
    observer.on_chunk = [&](Observer::Chunk chunk) {
      staged = chunk.data;
      EXPECT_TRUE(is_resident(staged));
      EXPECT_GT(engine_threads(), 1U);
      return Result<void>();
    };
    EXPECT_TRUE(
        same_bytes(bytes_of(must(engine.load(file_, {.observer = &observer})).buffer), scratch_.content()));
    EXPECT_TRUE(soon([&] { return engine_threads() == 1 && !is_resident(staged); }))
        << engine_threads() << " threads";
  }
}

}  // namespace
}  // namespace weightlift::testing
