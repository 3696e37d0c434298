// The ExecuTorch loader's read-ahead needs no ExecuTorch, so its threads are tested here, under the
// sanitizers too.

#include "adapters/executorch/read_ahead.h"

#include <atomic>
#include <random>
#include <thread>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

using ReadAhead = OnEachQueue;
RUN_ON_EACH_QUEUE(ReadAhead);

TEST_P(ReadAhead, ServesThreadsThatShareARunAndSometimesLeaveIt) {
  constexpr size_t kSize = 16'000'000;
  const ScratchFile scratch(kSize + 5);
  const Bytes content = scratch.content().subspan(5);
  Engine engine = make_engine();
  adapters::ReadAhead reader(engine, must(scratch.open().slice(5, kSize)), Cache::Direct, 8 << 20);
  std::atomic<size_t> next = 0;
  std::atomic<size_t> wanted = 0;
  const auto read_some = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 100; ++i) {
      size_t size = 1 + random() % (i % 20 == 0 ? 5'000'000 : 300'000);
      const size_t offset = (random() % 25 == 0 ? random() : next.fetch_add(size)) % kSize;
      size = std::min(size, kSize - offset);
      Guarded memory(size, offset % 4096);
      ASSERT_TRUE(reader.read({offset, size}, memory.data(), memory.destination(), true));
      ASSERT_TRUE(memory.holds(content.subspan(offset, size)));
      wanted += size;
    }
  };
  {
    std::vector<std::jthread> threads(4);
    for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(read_some, seed);
  }
  const Report report = reader.report();
  EXPECT_EQ(report.bytes, wanted);
  EXPECT_EQ(report.bytes_in_place + report.bytes_staged + report.bytes_buffered, wanted);
  EXPECT_GT(report.bytes_read, wanted);
}

}  // namespace
}  // namespace weightlift::testing
