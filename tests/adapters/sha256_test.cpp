#include <weightlift/sha256.h>

#include "support/callbacks.h"

namespace weightlift::testing {
namespace {

// The standard's own example.
class Sha256 : public OnEachQueue {
 protected:
  static constexpr const char* kDigest = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
  static constexpr size_t kSize = 1'000'000;

  std::vector<std::byte> content_ = std::vector<std::byte>(kSize, std::byte{'a'});
  ScratchFile scratch_{content_};
  File file_ = scratch_.open();
  Guarded memory_{kSize};
};
RUN_ON_EACH_QUEUE(Sha256);

TEST_P(Sha256, AcceptsTheRightDigestInOnePassIntoAnyDestinations) {
  MemorySink sink;
  sink.memory = {memory_.data() + 1000, kSize - 1000};
  const auto observer = must(make_sha256_observer(file_, std::string("sha256:CDC") + (kDigest + 3)));
  Engine engine = make_engine({.chunk_bytes = 65536});
  const std::vector<Read> reads{{file_, 1000, kSize - 1000, sink}, {file_, 0, 1000, memory_.destination()}};
  EXPECT_EQ(must(must(engine.submit(reads, {.observer = observer.get()})).wait()).bytes_read, kSize);
  EXPECT_TRUE(memory_.holds(content_));
  EXPECT_TRUE(
      fails(engine.load(file_, {.observer = observer.get()}), ErrorCode::InvalidArgument, {"one load"}));
}

TEST_P(Sha256, AMismatchFailsTheLoadAndItsFence) {
  const std::string wrong(64, '0');
  const auto observer = must(make_sha256_observer(file_, wrong));
  Engine engine = make_engine();
  const Load load =
      must(engine.submit({{file_, 0, kSize, memory_.destination()}}, {.observer = observer.get()}));
  EXPECT_TRUE(fails(load.wait(), ErrorCode::DigestMismatch, {scratch_.path(), kDigest, wrong}));
  EXPECT_EQ(load.fence().state(), FenceState::Error);
}

TEST_P(Sha256, RefusesAPartOfTheFileAndWhatIsNoDigest) {
  Engine engine = make_engine();
  for (const uint64_t offset : {0U, 1U}) {
    const auto observer = must(make_sha256_observer(file_, kDigest));
    const Load load = must(
        engine.submit({{file_, offset, kSize - 1, memory_.destination()}}, {.observer = observer.get()}));
    EXPECT_TRUE(fails(load.wait(), ErrorCode::InvalidArgument, {"each byte"}));
  }
  EXPECT_TRUE(fails(make_sha256_observer(file_, kDigest + 1), ErrorCode::InvalidArgument, {"64"}));
  EXPECT_TRUE(fails(make_sha256_observer(file_, std::string(64, 'g')), ErrorCode::InvalidArgument));
}

}  // namespace
}  // namespace weightlift::testing
