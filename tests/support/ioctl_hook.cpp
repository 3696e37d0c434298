#include "support/ioctl_hook.h"

#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>

#include <gtest/gtest.h>

namespace weightlift::testing {
namespace {

std::atomic<const IoctlHook::Handler*> current_handler = nullptr;

}  // namespace

IoctlHook::IoctlHook(Handler handler) : handler_(std::move(handler)) { current_handler = &handler_; }
IoctlHook::~IoctlHook() { current_handler = nullptr; }

IoctlHook::Handler dma_buf_syncs(std::function<std::optional<int>(int, Sync)> on_sync) {
  return [on_sync = std::move(on_sync)](int fd, unsigned long request, void* argument) -> std::optional<int> {
    if (request != DMA_BUF_IOCTL_SYNC) return std::nullopt;
    const uint64_t flags = static_cast<const dma_buf_sync*>(argument)->flags;
    if (flags != 0) {
      EXPECT_EQ(flags & DMA_BUF_SYNC_RW, uint64_t{DMA_BUF_SYNC_RW});
      if (const auto answer = on_sync(fd, (flags & DMA_BUF_SYNC_END) != 0 ? Sync::End : Sync::Start))
        return answer;
    }
    if (syscall(SYS_ioctl, fd, request, argument) == 0) return 0;
    if (errno != ENOTTY && errno != ENOSYS) return errno;  // An emulator says the second.
    return flags != 0 ? 0 : EINVAL;
  };
}

}  // namespace weightlift::testing

// Takes the place of the C library's.
extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  const auto* handler = weightlift::testing::current_handler.load();
  const std::optional<int> answer = handler != nullptr ? (*handler)(fd, request, argument) : std::nullopt;
  if (!answer) return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
  errno = *answer;
  return *answer == 0 ? 0 : -1;
}
