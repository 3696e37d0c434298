// The ExecuTorch loader's mapping needs no ExecuTorch, so its threads are tested here, under the sanitizers
// too.

#include "adapters/executorch/mapped_file.h"

#include <atomic>
#include <random>
#include <thread>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

TEST(MappedFile, LendsToManyThreadsWhileItIsFilled) {
  constexpr size_t kSize = 16'000'000;
  const ScratchFile scratch(kSize + 5);
  Engine engine = must(Engine::create());
  adapters::MappedFile mapping(engine, must(scratch.open().slice(5, kSize)), Cache::Auto, kSize);
  std::atomic<size_t> wanted = 0;
  const auto borrow_some = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 50; ++i) {
      const size_t offset = random() % kSize;
      const size_t size = std::min<size_t>(1 + random() % 300'000, kSize - offset);
      const auto lent = must(mapping.lend({offset, size}));
      ASSERT_TRUE(same_bytes({lent.get(), size}, scratch.content().subspan(5 + offset, size)));
      wanted += size;
    }
  };
  {
    std::vector<std::jthread> threads(4);
    for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(borrow_some, seed);
  }
  EXPECT_EQ(mapping.report().bytes_mapped, wanted);
}

TEST(MappedFile, ReadsOnlyWhatIsAskedForOfAFileThatIsLargerThanMemory) {
  SKIP_WITHOUT_DIRECT_IO();
  const ScratchFile scratch(16'000'000);
  Engine engine = must(Engine::create());
  adapters::MappedFile mapping(engine, scratch.open(), Cache::Auto, 1 << 20);
  EXPECT_TRUE(same_bytes({must(mapping.lend({15'000'000, 9000})).get(), 9000},
                         scratch.content().subspan(15'000'000, 9000)));
  EXPECT_LT(scratch.cached_bytes(), 1U << 20);
}

}  // namespace
}  // namespace weightlift::testing
