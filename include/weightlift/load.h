#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <weightlift/export.h>
#include <weightlift/fence.h>
#include <weightlift/report.h>
#include <weightlift/result.h>

namespace weightlift {

namespace detail {
class Job;
}  // namespace detail

/// For showing to people. Only Load::next() and the fence tell that bytes may be used.
struct Progress {
  uint64_t bytes_done = 0;
  uint64_t bytes_total = 0;
  size_t reads_done = 0;
  size_t reads_total = 0;
};

/// What Load::next() found.
struct Next {
  enum class Kind {
    Ready = 1,    ///< All of the read `index` is in its destination, which the load won't touch again.
    Timeout = 2,  ///< Nothing yet.
    End = 0,      ///< The load has ended, and every complete read has been named. Ask wait() how it went.
  };
  Kind kind = Kind::End;
  size_t index = 0;
};

/// One batch in flight. It keeps its files alive, and each buffer until next() has named all the reads into
/// it. It may outlive its engine. Its calls are safe from several threads at once. One that was moved from
/// may only be assigned to or destroyed.
///
/// The load has ended once its fence is Signaled or Error. From then on nothing writes to its destinations,
/// or calls its sinks or observer. After a failure, reads that next() doesn't name hold unspecified bytes.
class WEIGHTLIFT_EXPORT Load {
 public:
  Load(Load&&) noexcept;
  /// These two cancel the load that the handle held, and wait until it has ended.
  Load& operator=(Load&& other) noexcept;
  ~Load();
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;

  /// Waits until the load has ended. May be called again, with the same answer.
  Result<Report> wait() const noexcept;

  /// Waits for `timeout` at most, and tells whether wait() would now return at once. As everywhere, zero or
  /// less doesn't wait.
  bool wait_for(std::chrono::milliseconds timeout) const noexcept;

  /// Names each read of the batch once, as it completes.
  Next next(std::chrono::milliseconds timeout = std::chrono::milliseconds::max()) noexcept;

  Progress progress() const noexcept;

  /// Asks the load to stop, and doesn't block. Reads in flight still finish, so the destinations are in use
  /// until it has ended: with ErrorCode::Cancelled, unless it was too late. Not for signal handlers.
  void cancel() noexcept;

  Fence fence() const noexcept;

 private:
  friend struct detail::Access;
  WEIGHTLIFT_HIDDEN explicit Load(std::unique_ptr<detail::Job> job) noexcept;

  std::unique_ptr<detail::Job> job_;
};

}  // namespace weightlift
