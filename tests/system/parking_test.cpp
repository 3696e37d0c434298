// More files than descriptors, under the real limit.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <filesystem>
#include <thread>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

class ManyFiles : public OnEachQueue {
 protected:
  static constexpr rlim_t kLimit = 128;
  static constexpr unsigned kFiles = 200;
  static constexpr size_t kBytes = 70'001;

  void SetUp() override {
    OnEachQueue::SetUp();
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit lower{kLimit, usual_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lower), 0);
    for (unsigned seed = 0; seed < kFiles; ++seed)
      files_.push_back(must(File::open_among_many(scratch_.emplace_back(kBytes, seed).path())));
  }
  void TearDown() override { setrlimit(RLIMIT_NOFILE, &usual_); }

  Report load_all(Engine& engine, const LoadOptions& options = {}) const {
    std::deque<Buffer> buffers;
    std::vector<Read> reads;
    reads.reserve(kFiles);
    for (const File& file : files_)
      reads.push_back({file, 0, kBytes, buffers.emplace_back(must(Buffer::allocate_for(file)))});
    Report report = must(must(engine.submit(reads, options)).wait());
    for (size_t i = 0; i < kFiles; ++i)
      EXPECT_TRUE(same_bytes(bytes_of(buffers[i]), scratch_[i].content())) << i;
    return report;
  }

  static std::vector<UniqueFd> take_free_descriptors() {
    std::vector<UniqueFd> taken;
    while (UniqueFd fd{fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)}) taken.push_back(std::move(fd));
    return taken;
  }

  std::deque<ScratchFile> scratch_;
  std::vector<File> files_;
  rlimit usual_{};
};

TEST_P(ManyFiles, LoadDirectlyOrFromTheCacheAndLeaveDescriptorsFree) {
  Engine engine = make_engine();
  EXPECT_EQ(load_all(engine).bytes_in_place, kFiles * (kBytes / 4096 * 4096));
  EXPECT_LE(scratch_.back().cached_bytes(), 64U << 10) << "the tail was read ahead of";
  uint64_t copied = 0;
  for (int attempt = 0; attempt < 3 && copied != kFiles * kBytes;
       ++attempt) {  // The kernel may reclaim some.
    EXPECT_EQ(load_all(engine, {.cache = Cache::Buffered}).bytes_buffered, kFiles * kBytes);
    copied = load_all(engine).bytes_buffered;
  }
  EXPECT_EQ(copied, kFiles * kBytes);
  EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(files_.back())).buffer), scratch_.back().content()));
  EXPECT_GE(take_free_descriptors().size(), kLimit / 8);
  rlimit now{};
  getrlimit(RLIMIT_NOFILE, &now);
  EXPECT_EQ(now.rlim_cur, kLimit);
}

TEST_P(ManyFiles, AreMappedWithNoDescriptorEach) {
  Engine engine = GetParam() == Queue::Pool ? make_engine() : must(Engine::create());
  std::vector<Mapped> all;
  all.reserve(kFiles);
  for (const File& file : files_) all.push_back(must(engine.map(file)));
  for (size_t i = 0; i < kFiles; ++i) {
    EXPECT_EQ(must(all[i].load.wait()).bytes_mapped, kBytes);
    EXPECT_TRUE(same_bytes(bytes_of(all[i].buffer), scratch_[i].content())) << i;
  }
  EXPECT_EQ(must(files_.back().cached_bytes()), kBytes);
}

TEST_P(ManyFiles, AreReadByManyThreadsAtOnce) {
  Engine engine = make_engine();
  std::array<std::jthread, 6> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      load_all(engine);
      for (size_t i = 0; i < kFiles; ++i) {
        std::array<std::byte, 100> bytes{};
        EXPECT_TRUE(files_[i].read(5, bytes.data(), bytes.size()));
        EXPECT_TRUE(same_bytes(bytes, scratch_[i].content().subspan(5, bytes.size())));
      }
    });
  }
}

TEST_P(ManyFiles, OneThatIsReplacedChangedOrRemovedIsAnError) {
  // The replacement has the same size and time, and may well get the same inode.
  struct stat status{};
  const std::string& replaced = scratch_[kFiles - 1].path();
  ASSERT_EQ(stat(replaced.c_str(), &status), 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A file's times follow the kernel's tick.
  std::filesystem::remove(replaced);
  std::filesystem::copy_file(scratch_[1].path(), replaced);
  const std::array times{status.st_atim, status.st_mtim};
  ASSERT_EQ(utimensat(AT_FDCWD, replaced.c_str(), times.data(), 0), 0);
  ASSERT_EQ(
      pwrite(UniqueFd(open(scratch_[kFiles - 2].path().c_str(), O_WRONLY | O_CLOEXEC)).get(), "x", 1, 0), 1);
  std::filesystem::remove(scratch_[kFiles - 3].path());

  Engine engine = make_engine();
  for (size_t i = kFiles - 3; i < kFiles; ++i) {
    const std::vector<std::string> words{scratch_[i].path(), "replaced, changed or removed"};
    for (const Cache cache : {Cache::Auto, Cache::Direct, Cache::Buffered})
      EXPECT_TRUE(fails(engine.load(files_[i], LoadOptions{.cache = cache}), ErrorCode::Io, words));
    char byte = 0;
    EXPECT_TRUE(fails(files_[i].read(0, &byte, 1), ErrorCode::Io, words));
  }

  std::filesystem::remove(scratch_[0].path());  // It was opened while there were plenty.
  EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(files_[0])).buffer), scratch_[0].content()));
}

TEST_P(ManyFiles, KeepTheirPathsWhenTheWorkingFolderChanges) {
  const std::filesystem::path before = std::filesystem::current_path();
  const std::filesystem::path path = scratch_[7].path();
  std::filesystem::current_path(path.parent_path());
  const File file = must(File::open_among_many(path.filename().native()));
  std::filesystem::current_path("/");
  const Result<Loaded> loaded = make_engine().load(file);
  std::filesystem::current_path(before);
  ASSERT_TRUE(loaded) << loaded.error().message();
  EXPECT_TRUE(same_bytes(bytes_of(loaded->buffer), scratch_[7].content()));
}

TEST_P(ManyFiles, ShareTheLastTwoDescriptorsAndNameTheLimitWithNone) {
  Engine engine = make_engine();
  must(engine.load(files_[0]));
  std::vector<UniqueFd> taken = take_free_descriptors();
  EXPECT_TRUE(fails(engine.load(files_.back()), ErrorCode::OutOfResources, {"ulimit -n"}));
  taken.resize(taken.size() - 2);
  for (size_t i = kFiles - 5; i < kFiles; ++i)
    EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(files_[i])).buffer), scratch_[i].content()));
}

TEST_P(ManyFiles, GiveEveryDescriptorBack) {
  const size_t free_at_first = take_free_descriptors().size();
  char byte = 0;
  for (const File& file : files_) ASSERT_TRUE(file.read(0, &byte, 1));
  EXPECT_LT(take_free_descriptors().size(), free_at_first);
  files_.erase(files_.begin() + kLimit / 2, files_.end());
  EXPECT_EQ(take_free_descriptors().size(), free_at_first);
}

RUN_ON_EACH_QUEUE(ManyFiles);

}  // namespace
}  // namespace weightlift::testing
