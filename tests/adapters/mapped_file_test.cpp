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
  adapters::MappedFile mapping(engine, must(scratch.open().slice(5, kSize)), Cache::Auto);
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

}  // namespace
}  // namespace weightlift::testing
