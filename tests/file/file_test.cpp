#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <optional>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }
bool has_direct_flag(int fd) { return (fcntl(fd, F_GETFL) & O_DIRECT) != 0; }

class FileTest : public ::testing::Test {
 protected:
  static constexpr size_t kSize = 300'123;

  // Loads the file, and checks its bytes.
  Report load(const File& file, Cache cache = Cache::Auto) {
    Guarded memory(kSize);
    Report report = must(engine_.load(file, memory.destination(), {.cache = cache}));
    EXPECT_TRUE(memory.holds(scratch_.content()));
    return report;
  }

  ScratchFile scratch_{kSize};
  Engine engine_ = must(Engine::create());
};

TEST_F(FileTest, BadPathsNameTheirCause) {
  const Result<File> missing = File::open("no/such/file");
  ASSERT_TRUE(fails(missing, ErrorCode::NotFound, {"no/such/file"}));
  EXPECT_EQ(missing.error().system_errno(), ENOENT);
  EXPECT_TRUE(fails(File::open(""), ErrorCode::NotFound));
  EXPECT_TRUE(fails(File::open("fd:///0"), ErrorCode::NotFound));
  EXPECT_TRUE(fails(File::open("."), ErrorCode::InvalidArgument, {"folder"}));
  EXPECT_TRUE(fails(File::open("/dev/null"), ErrorCode::InvalidArgument, {"regular file"}));
  EXPECT_TRUE(
      fails(File::open(scratch_.path() + std::string("\0x", 2)), ErrorCode::InvalidArgument, {"NUL"}));

  const std::string fifo = scratch_.path() + ".fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  EXPECT_TRUE(fails(File::open(fifo), ErrorCode::InvalidArgument, {"pipe"}));
  unlink(fifo.c_str());
}

TEST_F(FileTest, ABadDescriptorIsClosedOnlyIfAdopted) {
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  const UniqueFd write_end(pipe_ends[1]);
  const std::vector<std::pair<int, std::string>> cases{
      {scratch_.descriptor(O_WRONLY).release(), "write-only"},
      {scratch_.descriptor(O_PATH).release(), "O_PATH"},
      {open(".", O_RDONLY), "folder"},
      {socket(AF_UNIX, SOCK_STREAM, 0), "socket"},
      {pipe_ends[0], "pipe"}};
  for (const auto& [fd, cause] : cases) {
    EXPECT_TRUE(fails(File::borrow(fd), ErrorCode::InvalidArgument, {cause}));
    EXPECT_TRUE(is_open(fd));
    EXPECT_TRUE(fails(File::adopt(UniqueFd(fd)), ErrorCode::InvalidArgument, {cause}));
    EXPECT_FALSE(is_open(fd));
    EXPECT_TRUE(fails(File::adopt(UniqueFd(fd)), ErrorCode::InvalidArgument, {"not open"}));
  }
  EXPECT_TRUE(fails(File::borrow(-1), ErrorCode::InvalidArgument, {"not open"}));
}

TEST_F(FileTest, AUriIsParsedStrictly) {
  UniqueFd fd = scratch_.descriptor();
  const std::string n = std::to_string(fd.get());
  const std::string wraps_to_n = std::to_string((uint64_t{1} << 32) + static_cast<uint64_t>(fd.get()));
  for (const std::string& uri :
       std::vector<std::string>{"", n, "fd:///", "fd:///abc", "fd://" + n, "fd:////" + n, "FD:///" + n,
                                "fd:///" + n + "x", "fd:///" + n + " ", "fd:/// " + n, "fd:///+" + n,
                                "fd:///-0", "fd:///0" + n, "fd:///" + wraps_to_n}) {
    EXPECT_TRUE(fails(File::adopt_uri(uri), ErrorCode::InvalidArgument, {"names no descriptor"})) << uri;
  }
  ASSERT_TRUE(is_open(fd.get()));
  const int number = fd.release();
  load(must(File::adopt_uri("fd:///" + n)));
  EXPECT_FALSE(is_open(number));
}

TEST_F(FileTest, AnAdoptedDescriptorClosesWithItsLastUser) {
  const int fd = scratch_.descriptor().release();
  std::optional<File> slice = must(must(File::adopt(UniqueFd(fd))).slice(1, 2));
  EXPECT_TRUE(is_open(fd));
  slice.reset();
  EXPECT_FALSE(is_open(fd));
}

TEST_F(FileTest, ABorrowedDescriptorKeepsItsFlagsAndPosition) {
  SKIP_WITHOUT_DIRECT_IO();
  for (const int flags : {O_RDONLY, O_RDWR | O_APPEND, O_NONBLOCK, O_DIRECT}) {
    const UniqueFd fd = scratch_.descriptor(flags);
    const int before = fcntl(fd.get(), F_GETFL);
    ASSERT_EQ(lseek(fd.get(), 1234, SEEK_SET), 1234);
    const File file = must(File::borrow(fd.get()));
    EXPECT_EQ(load(file, Cache::Direct).bytes_buffered, kSize % 4096);
    EXPECT_EQ(load(file, Cache::Buffered).bytes_buffered, kSize);
    load(must(File::borrow(fd.get(), {.reopen = false})));
    EXPECT_EQ(fcntl(fd.get(), F_GETFL), before);
    EXPECT_EQ(lseek(fd.get(), 0, SEEK_CUR), 1234);
  }
}

TEST_F(FileTest, TheDirectFlagIsSetOnlyIfAllowedAndNeededAndThenUndone) {
  SKIP_WITHOUT_DIRECT_IO();
  const UniqueFd senders = scratch_.descriptor();
  const auto adopt = [&](const AdoptOptions& options) {
    return must(File::adopt(UniqueFd(dup(senders.get())), options));
  };
  for (const AdoptOptions& options : {AdoptOptions{.may_set_direct = true}, AdoptOptions{.reopen = false}}) {
    const File file = adopt(options);
    EXPECT_FALSE(has_direct_flag(senders.get()));
  }
  {
    const File file = adopt({.reopen = false, .may_set_direct = true});
    EXPECT_TRUE(has_direct_flag(senders.get()));
    EXPECT_EQ(load(file).bytes_buffered, 0U);
    EXPECT_TRUE(fails(engine_.load(file, {.cache = Cache::Buffered}), ErrorCode::Unsupported, {"O_DIRECT"}));
  }
  EXPECT_FALSE(has_direct_flag(senders.get()));
}

TEST_F(FileTest, EachLoadGoesByASharedDescriptorsPresentFlags) {
  SKIP_WITHOUT_DIRECT_IO();
  const UniqueFd senders = scratch_.descriptor();
  const auto adopt = [&] {
    return must(File::adopt(UniqueFd(dup(senders.get())), {.reopen = false, .may_set_direct = true}));
  };
  const File borrowed = must(File::borrow(senders.get(), {.reopen = false}));
  std::optional<File> first = adopt();
  std::optional<File> second = adopt();
  EXPECT_EQ(load(borrowed).bytes_buffered, 0U);
  first.reset();
  EXPECT_TRUE(fails(engine_.load(borrowed, {.cache = Cache::Direct}), ErrorCode::Unsupported));
  load(*second, Cache::Direct);
  EXPECT_TRUE(has_direct_flag(senders.get()));
  second.reset();
  EXPECT_FALSE(has_direct_flag(senders.get()));
}

TEST_F(FileTest, ASliceStaysWithinItsWindow) {
  const File window = must(scratch_.open().slice(100, 1000));
  EXPECT_EQ(window.size(), 1000U);
  EXPECT_EQ(must(window.slice(1000, 0)).size(), 0U);
  EXPECT_TRUE(fails(window.slice(1001, 0), ErrorCode::OutOfRange, {"1001", "1000"}));
  EXPECT_TRUE(fails(window.slice(1, 1000), ErrorCode::OutOfRange, {scratch_.path()}));
  EXPECT_TRUE(fails(window.slice(1, UINT64_MAX), ErrorCode::OutOfRange, {"overflow"}));
}

template <typename T>
constexpr bool kCanBeReadInto = requires(const File& file, T* data) { file.read(0, data, 1); };
static_assert(kCanBeReadInto<float> && kCanBeReadInto<std::array<char, 8>> && kCanBeReadInto<void>);
static_assert(!kCanBeReadInto<std::vector<char>> && !kCanBeReadInto<Buffer>);

TEST_F(FileTest, APlainReadTakesAnyRangeAddressAndDescriptor) {
  SKIP_WITHOUT_DIRECT_IO();
  const ScratchFile large((9 << 20) + 5);
  const UniqueFd direct = large.descriptor(O_DIRECT);
  const UniqueFd buffered = large.descriptor();
  for (const File& whole : {large.open(), must(File::borrow(direct.get(), {.reopen = false})),
                            must(File::borrow(buffered.get(), {.reopen = false}))}) {
    const File window = must(whole.slice(3, whole.size() - 3));
    for (const auto& [offset, size] : std::vector<std::pair<uint64_t, size_t>>{{0, 8},
                                                                               {4093, 4096},
                                                                               {4000, 200},
                                                                               {window.size() - 1, 1},
                                                                               {window.size(), 0},
                                                                               {0, window.size()}}) {
      Guarded memory(size, 1);
      EXPECT_TRUE(window.read(offset, memory.data(), size));
      EXPECT_TRUE(memory.holds(large.content().subspan(3 + offset, size))) << offset << ", " << size;
    }
  }
}

TEST_F(FileTest, APlainReadLeavesAColdFileOutOfThePageCache) {
  SKIP_WITHOUT_DIRECT_IO();
  Guarded memory(100'000);
  EXPECT_TRUE(scratch_.open().read(0, memory.data(), 100'000));
  EXPECT_EQ(scratch_.cached_bytes(), 0U);
}

TEST_F(FileTest, APlainReadNamesWhatIsWrong) {
  const File file = scratch_.open();
  Guarded memory(100);
  EXPECT_TRUE(fails(file.read(kSize - 99, memory.data(), 100), ErrorCode::OutOfRange, {scratch_.path()}));
  EXPECT_TRUE(fails(file.read(UINT64_MAX, memory.data(), 100), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(file.read(0, nullptr, 100), ErrorCode::InvalidArgument, {"null"}));
  EXPECT_TRUE(memory.untouched());
  ASSERT_EQ(truncate(scratch_.path().c_str(), 50), 0);
  EXPECT_TRUE(fails(file.read(0, memory.data(), 100), ErrorCode::Truncated, {"offset 50"}));
}

TEST_F(FileTest, AnUnlinkedFileStillLoadsDirectly) {
  SKIP_WITHOUT_DIRECT_IO();
  UniqueFd fd = scratch_.descriptor();
  unlink(scratch_.path().c_str());
  EXPECT_EQ(load(must(File::adopt(std::move(fd))), Cache::Direct).bytes_buffered, kSize % 4096);
}

}  // namespace
}  // namespace weightlift::testing
