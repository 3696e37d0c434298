// Storage that refuses, lies, fails and stalls, through the real kernel.

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <deque>
#include <thread>

#include "base/access.h"
#include "file/open_file.h"
#include "support/callbacks.h"
#include "system/call_hooks.h"
#include "system/faulty_fuse.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

class Fuse : public OnEachQueue {
 protected:
  static constexpr size_t kBlocks = 1 << 20;
  // The check leaves its block in the page cache, whence a load may copy it.
  static constexpr size_t kChecked = 4096;
  static constexpr size_t kSize = kBlocks + 123;
  // Faults from here on come only after direct reads have been checked.
  static constexpr uint64_t kLater = 65536;

  void SetUp() override {
    OnEachQueue::SetUp();
    SKIP_WITHOUT_MOUNTS();
    if (access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "there is no /dev/fuse";
  }

  static Engine small_engine() { return make_engine({.chunk_bytes = kLater, .depth = 4}); }
  // These tests are of direct reads, which a small load makes only on a mount that is known to suit them.
  static File as_if_known(const File& file) {
    detail::Access::open_file(file)->storage.seeks = detail::Seeks::Cheap;
    return file;
  }
  static File open_on(const FaultyFuse& fuse) { return as_if_known(must(File::open(fuse.path()))); }

  Report load_rightly(const File& file, size_t misalignment = 0) const {
    Guarded memory(kSize, misalignment);
    Report report = must(small_engine().load(file, memory.destination()));
    EXPECT_TRUE(memory.holds(content_));
    return report;
  }

  Bytes content_ = random_bytes(kSize);
};
RUN_ON_EACH_QUEUE(Fuse);

TEST_P(Fuse, ThatIsHonestStaysDirectAndIsCheckedOnce) {
  for (const bool page_cache : {false, true}) {
    FaultyFuse fuse(content_, page_cache);
    const File file = open_on(fuse);
    const Report report = load_rightly(file);
    EXPECT_GE(report.bytes_in_place, kBlocks - kChecked);
    EXPECT_TRUE(report.fallbacks.empty());
    fuse->lowest_buffered = FuseState::kNever;
    EXPECT_GE(load_rightly(file).bytes_in_place, kBlocks - kChecked);
    EXPECT_GE(fuse->lowest_buffered, kBlocks);
  }
}

TEST_P(Fuse, ThatRefusesDirectReadsIsAskedOnlyForTheRangeWanted) {
  for (const int error : {EINVAL, EOPNOTSUPP, EIO}) {
    for (const uint64_t from : {uint64_t{0}, kLater}) {
      FaultyFuse fuse(content_, /*page_cache=*/false);
      fuse->direct_error = error;
      fuse->faults_from = from;
      Guarded memory(500'000, 1);
      const Report report =
          must(small_engine().load(must(open_on(fuse).slice(5000, 500'000)), memory.destination()));
      EXPECT_TRUE(memory.holds(content_.subspan(5000, 500'000)));
      EXPECT_TRUE(noted_once(report, "a direct read was refused"));
      EXPECT_EQ(fuse->lowest_buffered, 5000U);
      EXPECT_EQ(fuse->highest_buffered, 505'000U);
      EXPECT_FALSE(small_engine().load(open_on(fuse), {.cache = Cache::Direct}));
    }
  }
}

TEST_P(Fuse, ThatRefusedIsNotAskedAgain) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  fuse->direct_error = EINVAL;
  const File file = open_on(fuse);
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(noted_once(load_rightly(file), "was refused"));
  EXPECT_EQ(fuse->direct_reads, 1U);
}

TEST_P(Fuse, ShortUnalignedRepliesAreResumed) {
  for (const size_t longest : {size_t{1001}, size_t{10'001}}) {
    FaultyFuse fuse(content_, /*page_cache=*/false);
    fuse->longest_reply = longest;
    for (const size_t misalignment : {size_t{0}, size_t{1}})
      EXPECT_EQ(load_rightly(open_on(fuse), misalignment).bytes_buffered, 123U);
  }
}

TEST_P(Fuse, ThatIsBusyIsAskedAgain) {
  for (const bool page_cache : {false, true}) {
    FaultyFuse fuse(content_, page_cache);
    fuse->busy_replies = 5;
    EXPECT_GE(load_rightly(open_on(fuse)).bytes_in_place, kBlocks - kChecked);
  }
}

// Some kernels retry a ring's read themselves, out of the engine's sight. So where there is a ring, this
// tests that Auto avoids it.
TEST_P(Fuse, ThatIsBusyForGoodIsAnError) {
  const Queue queue = GetParam() == Queue::Uring ? Queue::Auto : Queue::Pool;
  for (const uint64_t from : {uint64_t{0}, kLater}) {
    FaultyFuse fuse(content_, /*page_cache=*/false);
    fuse->busy_replies = INT_MAX;
    fuse->faults_from = from;
    Engine engine = must(Engine::create({.queue = queue, .chunk_bytes = kLater, .depth = 4}));
    Guarded memory(kSize);
    const Load load = must(engine.submit({{open_on(fuse), 0, kSize, memory.destination()}}));
    while (!load.wait_for(10ms) && fuse->reads < 20'000) {
    }
    fuse->busy_replies = 0;
    const Result<Report> outcome = load.wait();
    ASSERT_TRUE(fails(outcome, ErrorCode::Io, {fuse.path(), "at offset"}));
    EXPECT_EQ(outcome.error().system_errno(), EAGAIN);

    const Report report = must(engine.load(open_on(fuse), memory.destination()));
    EXPECT_TRUE(memory.holds(content_));
    EXPECT_EQ(report.queue, Queue::Pool);
    EXPECT_EQ(bool{noted_once(report, "is on FUSE")}, queue == Queue::Auto);
  }
}

TEST_P(Fuse, WhoseDirectReadsDeliverNothingIsNoticed) {
  // Zeros at the start must not pass for proof.
  for (const size_t zeros : {size_t{0}, size_t{700'001}}) {
    std::vector<std::byte> content(content_.begin(), content_.end());
    std::fill_n(content.begin(), zeros, std::byte{});
    for (const bool page_cache : {false, true}) {
      FaultyFuse fuse(content, page_cache);
      fuse->direct_gives_zeros = true;
      Engine engine = small_engine();
      EXPECT_TRUE(fails(engine.load(open_on(fuse), {.cache = Cache::Direct}), ErrorCode::Unsupported,
                        {"wrong bytes"}));
      const File file = open_on(fuse);
      EXPECT_TRUE(engine.load(must(file.slice(0, zeros))));
      for (int round = 0; round < 2; ++round) {
        const Loaded loaded = must(engine.load(file));
        EXPECT_TRUE(same_bytes(bytes_of(loaded.buffer), content));
        EXPECT_TRUE(noted_once(loaded.report, "wrong bytes"));
      }
    }
  }
}

TEST_P(Fuse, WhoseDirectReadsLeaveTheMemoryAloneIsNoticedEvenWithOneDescriptor) {
  const FaultyFuse fuse(content_, /*page_cache=*/false);
  load_rightly(open_on(fuse));  // The heap may now hold the right bytes.
  const UniqueFd fd(open(fuse.path().c_str(), O_DIRECT | O_CLOEXEC));
  // A daemon can't answer with success and leave the memory alone.
  const PreadHook hook([](int from, const void*, size_t size) {
    return (fcntl(from, F_GETFL) & O_DIRECT) != 0 ? std::optional(static_cast<ssize_t>(size)) : std::nullopt;
  });
  EXPECT_TRUE(noted_once(load_rightly(open_on(fuse)), "wrong bytes"));
  EXPECT_TRUE(fails(make_engine().load(must(File::borrow(fd.get(), {.reopen = false}))),
                    ErrorCode::Unsupported, {"wrong bytes"}));
}

TEST_P(Fuse, ThatHasLiedOnceIsNeverTrustedByAPlainRead) {
  const FaultyFuse fuse(content_, /*page_cache=*/false);
  const UniqueFd fd(open(fuse.path().c_str(), O_DIRECT | O_CLOEXEC));
  Guarded memory(100);
  for (const bool found_by_a_load : {false, true}) {
    const File file = must(File::borrow(fd.get(), {.reopen = false}));
    {
      const PreadHook writes_nothing(
          [](int, const void*, size_t size) { return static_cast<ssize_t>(size); });
      EXPECT_FALSE(found_by_a_load ? make_engine().load(file).ok() : file.read(0, memory.data(), 100).ok());
    }
    EXPECT_TRUE(fails(file.read(0, memory.data(), 100), ErrorCode::Unsupported, {"wrong bytes"}));
  }
}

TEST_P(Fuse, IsNotTrustedAfterManyZeros) {
  std::vector<std::byte> content(20 << 20);
  content.back() = std::byte{1};
  FaultyFuse fuse(content, /*page_cache=*/false);
  fuse->direct_gives_zeros = true;
  const Loaded loaded = must(make_engine().load(open_on(fuse)));
  EXPECT_TRUE(same_bytes(bytes_of(loaded.buffer), content));
  EXPECT_TRUE(noted_once(loaded.report, "all zeros"));
}

TEST_P(Fuse, ThatLiesIsNoticedBeneathOverlayfs) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  fuse->direct_gives_zeros = true;
  const MountFolder folder;
  ASSERT_TRUE(folder.run("mkdir upper; mount -t overlay -o lowerdir=upper:$(dirname '" + fuse.path() +
                         "') overlay mnt"));
  EXPECT_TRUE(
      noted_once(load_rightly(as_if_known(must(File::open(folder.path("mnt/model.bin"))))), "wrong bytes"));
}

TEST_P(Fuse, ThatLiesIsNoticedWhateverTheDescriptorAndTheDestination) {
  FaultyFuse fuse(content_, /*page_cache=*/false);
  fuse->direct_gives_zeros = true;
  const auto descriptor = [&](int flags) { return UniqueFd(open(fuse.path().c_str(), flags | O_CLOEXEC)); };
  EXPECT_TRUE(noted_once(load_rightly(as_if_known(must(File::adopt(descriptor(O_DIRECT))))), "wrong bytes"));
  EXPECT_TRUE(
      noted_once(load_rightly(must(File::adopt(descriptor(0), {.reopen = false, .may_set_direct = true}))),
                 "can't be checked"));

  const ScratchFile honest(kSize, 1);
  Guarded memory(kSize);
  StalledSink sink(kSize);
  sink.release();
  Engine engine = small_engine();
  const Report report = must(
      must(engine.submit({{honest.open(), 0, kSize, memory.destination()}, {open_on(fuse), 0, kSize, sink}}))
          .wait());
  EXPECT_TRUE(same_bytes(sink.memory, content_));
  EXPECT_EQ(report.bytes_in_place, kBlocks);
}

TEST_P(Fuse, IsReadThroughADescriptorThatOnlyHasDirectIo) {
  const FaultyFuse fuse(content_, /*page_cache=*/true);
  const UniqueFd fd(open(fuse.path().c_str(), O_DIRECT | O_CLOEXEC));
  EXPECT_EQ(load_rightly(must(File::borrow(fd.get(), {.reopen = false}))).bytes_buffered, 0U);
}

TEST_P(Fuse, AnErrorOrAnEndInTheMiddleIsNamedAndTheNextLoadWorks) {
  constexpr uint64_t kMiddle = 8 * kLater;
  for (const bool page_cache : {false, true}) {
    for (const ErrorCode code : {ErrorCode::Io, ErrorCode::Truncated}) {
      FaultyFuse fuse(content_, page_cache);
      const File file = open_on(fuse);
      std::atomic<uint64_t>& fault = code == ErrorCode::Io ? fuse->bad_offset : fuse->shrunk_to;
      fault = kMiddle;
      Engine engine = make_engine({.chunk_bytes = kLater, .depth = 1});
      Guarded memory(kSize, 1);  // Staged, so that a chunk starts at the fault.
      const Load load = must(engine.submit({{file, 0, kSize, memory.destination()}}));
      EXPECT_EQ(load.fence().wait(), FenceState::Error);
      EXPECT_TRUE(fails(load.wait(), code, {fuse.path(), "offset " + std::to_string(kMiddle)}));
      fault = FuseState::kNever;
      EXPECT_TRUE(engine.load(open_on(fuse), memory.destination()));
      EXPECT_TRUE(memory.holds(content_));
    }
  }
}

TEST_P(Fuse, AStalledReadKeepsACancelledLoadActiveUntilItEnds) {
  for (const auto& [from, page_cache] : {std::pair(uint64_t{0}, true), {kLater, true}, {kLater, false}}) {
    FaultyFuse fuse(content_, page_cache);
    Engine engine = small_engine();
    const File file = open_on(fuse);
    fuse->faults_from = from;
    fuse->stalls = true;
    Guarded memory(kSize);
    Load load = must(engine.submit({{file, 0, kSize, memory.destination()}}));
    while (!fuse->is_stalled) std::this_thread::sleep_for(1ms);
    load.cancel();
    EXPECT_FALSE(load.wait_for(20ms));
    EXPECT_EQ(load.next(1ms).kind, Next::Kind::Timeout);
    EXPECT_EQ(load.fence().wait(20ms), FenceState::Active);

    fuse->stalls = false;
    EXPECT_EQ(load.fence().wait(), FenceState::Error);
    std::memset(memory.data(), static_cast<int>(Guarded::kGuard), kSize);
    EXPECT_TRUE(fails(load.wait(), ErrorCode::Cancelled));
    load_rightly(file);  // The daemon answers in order, so any stray read has landed by now.
    EXPECT_TRUE(memory.untouched());
  }
}

// With the default options, and a stalled load that is large enough to take all that they allow.
TEST_P(Fuse, ThatStallsHoldsUpNoLoadFromAnotherDevice) {
  constexpr size_t kHealthy = 16 << 20;
  const std::vector<std::byte> large(80 << 20, std::byte{1});
  const ScratchFile scratch(kHealthy);
  const Queue other_queue = GetParam() == Queue::Uring ? Queue::Auto : Queue::Pool;
  for (const auto& [queue, misalignment, page_cache, stalled_cache] :
       {std::tuple(GetParam(), size_t{0}, false, Cache::Auto),
        {GetParam(), 1, false, Cache::Auto},
        {GetParam(), 0, true, Cache::Auto},
        {GetParam(), 0, false, Cache::Buffered},  // Each of these reads keeps one of the ring's workers.
        {other_queue, 1, false, Cache::Auto}}) {
    FaultyFuse fuse(large, page_cache);
    Engine engine = must(Engine::create({.queue = queue}));
    const File file = open_on(fuse);
    fuse->faults_from = kLater;
    fuse->stalls = true;
    std::deque<Guarded> memories;
    std::vector<Load> loads;
    for (int load = 0; load < 4; ++load) {
      const size_t size = large.size() / 4;
      loads.push_back(
          must(engine.submit({{file, 0, size, memories.emplace_back(size, misalignment).destination()}},
                             {.cache = stalled_cache})));
    }
    while (!fuse->is_stalled) std::this_thread::sleep_for(1ms);
    EXPECT_FALSE(loads.back().wait_for(100ms));

    Guarded in_place(kHealthy);
    Guarded staged(kHealthy, 1);
    Guarded buffered(kHealthy);
    StalledSink sink(kHealthy);
    sink.release();
    const auto ends_meanwhile = [&](const Destination& to, Cache cache) {
      loads.push_back(must(engine.submit({{scratch.open(), 0, kHealthy, to}}, {.cache = cache})));
      return loads.back().wait_for(20s);
    };
    EXPECT_TRUE(ends_meanwhile(in_place.destination(), Cache::Direct) &&
                ends_meanwhile(staged.destination(), Cache::Direct) && ends_meanwhile(sink, Cache::Direct) &&
                ends_meanwhile(buffered.destination(), Cache::Buffered))
        << "load " << loads.size() << ", misaligned by " << misalignment << ", page cache " << page_cache;

    fuse->stalls = false;
    for (const Load& load : loads) EXPECT_TRUE(load.wait());
    if (HasFailure()) return;
    for (const Guarded* memory : {&in_place, &staged, &buffered})
      EXPECT_TRUE(memory->holds(scratch.content()));
    EXPECT_TRUE(same_bytes(sink.memory, scratch.content()));
    for (const Guarded& memory : memories) EXPECT_TRUE(memory.holds(Bytes(large).first(large.size() / 4)));
  }
}

TEST_P(Fuse, ThatRefusesOrLiesGivesTheRightBytesToAPlainRead) {
  for (const int error : {0, EINVAL}) {
    FaultyFuse fuse(content_, /*page_cache=*/false);
    fuse->direct_error = error;
    fuse->direct_gives_zeros = true;
    fuse->longest_reply = 1001;
    Guarded memory(50'000, 1);
    EXPECT_TRUE(open_on(fuse).read(5000, memory.data(), 50'000));
    EXPECT_TRUE(memory.holds(content_.subspan(5000, 50'000)));
  }
}

}  // namespace
}  // namespace weightlift::testing
