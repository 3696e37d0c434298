#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace weightlift::testing {

// While it lives, `handler` sees each ioctl of the process first, on the caller's thread. It gives 0 or an
// errno to answer the call, or nothing to pass it to the kernel.
class IoctlHook {
 public:
  using Handler = std::function<std::optional<int>(int fd, unsigned long request, void* argument)>;
  explicit IoctlHook(Handler handler);
  IoctlHook(const IoctlHook&) = delete;
  IoctlHook& operator=(const IoctlHook&) = delete;
  ~IoctlHook();

 private:
  Handler handler_;
};

enum class Sync { Start, End };

// A handler for well-formed dma-buf syncs alone. Where `on_sync` gives nothing, a real dma-buf gets the call,
// and any other open descriptor answers as one would.
IoctlHook::Handler dma_buf_syncs(std::function<std::optional<int>(int fd, Sync edge)> on_sync);

}  // namespace weightlift::testing
