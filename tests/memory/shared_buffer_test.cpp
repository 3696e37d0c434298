// Buffers behind a memfd, and the refusals of every kind that has a descriptor.

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

#include "support/fixtures.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

std::vector<std::byte> read_through(int fd, uint64_t offset, size_t size) {
  std::vector<std::byte> bytes(size);
  EXPECT_EQ(pread(fd, bytes.data(), size, static_cast<off_t>(offset)), std::ssize(bytes));
  return bytes;
}

using Memfd = OnEachQueue;
RUN_ON_EACH_QUEUE(Memfd);

TEST_P(Memfd, IsFilledWithNoCopyAndOutlivesItsBuffer) {
  constexpr size_t kSize = (3 << 20) + 5;
  const ScratchFile scratch(kSize);
  UniqueFd kept;
  {
    Buffer buffer = must(Buffer::allocate_memfd(kSize));
    EXPECT_EQ(must(make_engine().load(scratch.open(), buffer)).bytes_in_place, 3U << 20);
    EXPECT_EQ(fcntl(buffer.fd(), F_GETFD), FD_CLOEXEC);
    kept = UniqueFd(dup(buffer.fd()));
  }
  EXPECT_EQ(lseek(kept.get(), 0, SEEK_END), off_t{kSize});
  EXPECT_NE(ftruncate(kept.get(), 0), 0);
  EXPECT_TRUE(same_bytes(read_through(kept.get(), 0, kSize), scratch.content()));
}

TEST_P(Memfd, AnotherProcessCanAdoptAndFillIt) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan kills a forked child that starts a thread";
#endif
  const ScratchFile scratch(100'000);
  const Buffer ours = must(Buffer::allocate_memfd(100'000));
  EXPECT_TRUE(passes_in_child([&] {
    Buffer theirs = must(Buffer::adopt_memfd(UniqueFd(dup(ours.fd()))));
    EXPECT_EQ(theirs.size(), 100'000U);
    EXPECT_TRUE(make_engine().load(scratch.open(), theirs));
  }));
  EXPECT_TRUE(same_bytes(bytes_of(ours), scratch.content()));
}

TEST(SharedBuffer, PartsKnowTheirPlaceAndFreeNothingThatOthersMayUse) {
  const Bytes content = random_bytes(1 << 20);
  const size_t descriptors = open_descriptor_count();
  Buffer whole = must(Buffer::allocate_memfd(content.size()));
  std::memcpy(whole.data(), content.data(), content.size());
  std::vector<Buffer> parts = must(whole.split({{0, 900'000}, {900'001, 7}}));
  parts[0] = {};
  EXPECT_EQ(whole.fd(), -1);
  EXPECT_EQ(parts[1].fd_offset(), 900'001U);
  EXPECT_TRUE(same_bytes(read_through(parts[1].fd(), 0, content.size()), content));
  parts.clear();
  EXPECT_EQ(open_descriptor_count(), descriptors);
  EXPECT_EQ(must(Buffer::allocate(10)).fd(), -1);
}

TEST(SharedBuffer, ALimitOnFileSizeIsAnErrorAndNoSignal) {
  EXPECT_TRUE(passes_in_child([] {
    const rlimit limit{1 << 30, 1 << 30};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_TRUE(fails(Buffer::allocate_memfd((1 << 30) + 1), ErrorCode::Unsupported, {"ulimit -f"}));
  }));
}

TEST(SharedBuffer, MayBeEmpty) {
  const Buffer empty = must(Buffer::allocate_memfd(0));
  EXPECT_EQ(must(Buffer::adopt_memfd(UniqueFd(dup(empty.fd())))).size(), 0U);
}

TEST(SharedBuffer, AWrongDescriptorIsNamedAndClosed) {
  const size_t descriptors = open_descriptor_count();
  EXPECT_TRUE(
      fails(Buffer::adopt_memfd(UniqueFd(eventfd(0, 0))), ErrorCode::InvalidArgument, {"not a memfd"}));
  EXPECT_TRUE(fails(Buffer::adopt_dma_buf(UniqueFd(memfd_create("plain", 0))), ErrorCode::InvalidArgument,
                    {"not a dma-buf"}));
  EXPECT_TRUE(fails(Buffer::adopt_memfd(UniqueFd(987)), ErrorCode::InvalidArgument, {"987", "not open"}));
  EXPECT_TRUE(fails(Buffer::adopt_dma_buf(UniqueFd()), ErrorCode::InvalidArgument, {"-1"}));

  UniqueFd sealed(memfd_create("sealed", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(sealed.get(), 1 << 20), 0);
  ASSERT_EQ(fcntl(sealed.get(), F_ADD_SEALS, F_SEAL_WRITE), 0);
  EXPECT_TRUE(fails(Buffer::adopt_memfd(std::move(sealed)), ErrorCode::PermissionDenied, {"sealed"}));
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST(SharedBuffer, AMissingHeapOrAnImpossibleSizeIsNamed) {
  EXPECT_TRUE(fails(Buffer::allocate_dma_buf(1, "absent"), ErrorCode::NotFound, {"/dev/dma_heap/absent"}));
  for (const std::string_view name : {std::string_view(), {"../null"}, {".."}, {"system\0x", 8}}) {
    EXPECT_TRUE(fails(Buffer::allocate_dma_buf(1, name), ErrorCode::InvalidArgument));
  }
  EXPECT_TRUE(fails(Buffer::allocate_memfd(UINT64_MAX), ErrorCode::OutOfResources));
  EXPECT_TRUE(fails(Buffer::allocate_dma_buf(UINT64_MAX), ErrorCode::OutOfResources));
  EXPECT_TRUE(fails(Buffer::allocate_udmabuf(UINT64_MAX), ErrorCode::OutOfResources));
}

}  // namespace
}  // namespace weightlift::testing
