// Real sync_files, from the vgem driver (see vm/).

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

// A device that can be told to work on a dma-buf, and to stop. The kernel stops it after ten seconds.
class SyncFiles : public ::testing::Test {
 protected:
  static constexpr size_t kBytes = 300'000;

  void SetUp() override {
    std::error_code absent;
    for (const auto& node : std::filesystem::directory_iterator("/sys/devices/platform/vgem/drm", absent)) {
      if (!vgem_) vgem_ = UniqueFd(open(("/dev/dri" / node.path().filename()).c_str(), O_RDWR | O_CLOEXEC));
    }
    if (!vgem_ || access("/dev/dma_heap/system", R_OK) != 0)
      GTEST_SKIP() << "there is no vgem device or no system heap";
    buffer_ = must(Buffer::allocate_dma_buf(kBytes));
  }

  // Attaches a reader's fence to the buffer, and gives it as a sync_file too. Few systems have vgem's header.
  Fence start_device() {
    std::array<uint32_t, 3> handle_flags_fd{0, 0, static_cast<uint32_t>(buffer_.fd())};
    EXPECT_EQ(ioctl(vgem_.get(), _IOWR('d', 0x2e, handle_flags_fd), handle_flags_fd.data()), 0);
    std::array<uint32_t, 4> handle_flags_fence_pad{handle_flags_fd[0]};
    EXPECT_EQ(ioctl(vgem_.get(), _IOWR('d', 0x41, handle_flags_fence_pad), handle_flags_fence_pad.data()), 0);
    fence_and_flags_ = {handle_flags_fence_pad[2], 0};
    dma_buf_export_sync_file exported{.flags = DMA_BUF_SYNC_RW, .fd = -1};
    EXPECT_EQ(ioctl(buffer_.fd(), DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &exported), 0);
    return must(Fence::adopt(UniqueFd(exported.fd)));
  }

  void stop_device() {
    EXPECT_EQ(ioctl(vgem_.get(), _IOW('d', 0x42, fence_and_flags_), fence_and_flags_.data()), 0);
  }

  ScratchFile scratch_{kBytes};
  UniqueFd vgem_;
  std::array<uint32_t, 2> fence_and_flags_{};
  Buffer buffer_;
  Engine engine_ = must(Engine::create({.threads = 1}));
};

TEST_F(SyncFiles, HoldALoadBackUntilTheDeviceIsDone) {
  Guarded memory(kBytes);
  const Fence device = start_device();
  const Load load =
      must(engine_.submit({{scratch_.open(), 0, kBytes, memory.destination()}}, {.wait_for = {device}}));
  EXPECT_FALSE(load.wait_for(100ms));
  EXPECT_EQ(device.state(), FenceState::Active);
  EXPECT_TRUE(memory.untouched());
  stop_device();
  EXPECT_TRUE(load.wait());
  EXPECT_EQ(device.state(), FenceState::Signaled);
  EXPECT_TRUE(memory.holds(scratch_.content()));
}

TEST_F(SyncFiles, ALoadIntoABusyDmaBufWaitsUnaskedStopsNoOtherAndCanBeCancelled) {
  const Fence device = start_device();
  const std::vector<Read> reads{{scratch_.open(), 0, kBytes, buffer_}};
  Load cancelled = must(engine_.submit(reads));
  const Load patient = must(engine_.submit(reads));
  Buffer idle = must(Buffer::allocate_dma_buf(kBytes));
  EXPECT_TRUE(engine_.load(scratch_.open(), idle));
  cancelled.cancel();
  EXPECT_TRUE(fails(cancelled.wait(), ErrorCode::Cancelled));
  EXPECT_EQ(device.state(), FenceState::Active);
  EXPECT_TRUE(same_bytes(bytes_of(buffer_), std::vector<std::byte>(kBytes)));
  stop_device();
  EXPECT_TRUE(patient.wait());
  EXPECT_TRUE(same_bytes(bytes_of(buffer_), scratch_.content()));
}

}  // namespace
}  // namespace weightlift::testing
