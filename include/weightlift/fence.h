#pragma once

#include <chrono>
#include <memory>

#include <weightlift/export.h>
#include <weightlift/result.h>
#include <weightlift/unique_fd.h>

namespace weightlift {

namespace detail {
struct Access;
class FenceSource;
}  // namespace detail

enum class FenceState {
  Unknown,   ///< Nothing can be learned: the descriptor can't be polled, or the load is a parent process's.
  Active,    ///< The work is still going on.
  Signaled,  ///< It succeeded. This is final.
  Error,     ///< It failed or was cancelled, and has stopped. This is final.
};

/// Tells when some work has ended. Cheap to copy, safe from any thread, and it outlives load and engine.
class WEIGHTLIFT_EXPORT Fence {
 public:
  /// A fence for work that is already done.
  static Fence signaled() noexcept;

  /// Takes over a sync_file, an eventfd or a copy of another fence's descriptor; on failure it is closed.
  /// Readable means Signaled. POLLERR, a bare hang-up or a sync_file's error means Error. It is never read.
  /// A sandbox must allow SYNC_IOC_FILE_INFO, or a sync_file's error can't be seen.
  static Result<Fence> adopt(UniqueFd fd) noexcept;

  // Moving copies, so that a fence never changes its meaning.
  Fence(const Fence&) noexcept = default;
  Fence& operator=(const Fence&) noexcept = default;
  ~Fence() = default;

  /// The state now.
  FenceState state() const noexcept;

  /// Waits until the fence is no longer Active, or for `timeout`. Zero or less doesn't wait.
  FenceState wait(std::chrono::milliseconds timeout = std::chrono::milliseconds::max()) const noexcept;

  /// A descriptor for poll or epoll, made on first use and owned by the fence: dup() it to keep or send it.
  /// Success shows as POLLIN and a failed load as POLLERR; an adopted descriptor is returned as it is. Only
  /// poll it: reading clears the error. It is no sync_file, so drivers won't take it. A process that dies
  /// signals nothing, so another one should wait with a time-out.
  Result<int> fd() const noexcept;

 private:
  friend struct detail::Access;
  WEIGHTLIFT_HIDDEN explicit Fence(std::shared_ptr<detail::FenceSource> source) noexcept;

  std::shared_ptr<detail::FenceSource> source_;
};

}  // namespace weightlift
