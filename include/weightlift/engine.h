#pragma once

#include <memory>
#include <vector>

#include <weightlift/buffer.h>
#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/load.h>
#include <weightlift/options.h>
#include <weightlift/read.h>
#include <weightlift/report.h>
#include <weightlift/result.h>

namespace weightlift {

namespace detail {
class Runtime;
}  // namespace detail

/// A file in memory, and how it got there.
struct Loaded {
  Buffer buffer;
  Report report;
};

/// A mapping of a file, and the load that is making it resident.
struct Mapped {
  Buffer buffer;
  Load load;
};

/// Owns the queue, the threads and the staging memory. Make one and keep it: any number of threads may use
/// it at once. One that was moved from may only be assigned to or destroyed.
///
/// In a forked child, the parent's engine and loads fail with ErrorCode::Forked, and their destructors
/// neither wait nor free anything. The child can make an engine of its own.
class WEIGHTLIFT_EXPORT Engine {
 public:
  static Result<Engine> create(const Options& options = {}) noexcept;

  Engine(Engine&&) noexcept;
  /// These two cancel the loads in flight, and wait until they have ended.
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Loads all of `file` into a new buffer, and waits.
  Result<Loaded> load(const File& file, const LoadOptions& options = {}) noexcept;

  /// Loads all of `file` into `destination`, and waits. A destination that is too small is an error: to
  /// load the first part, pass a slice.
  Result<Report> load(const File& file, const Destination& destination,
                      const LoadOptions& options = {}) noexcept;

  /// Maps all of `file`, starts to make it resident, and returns at once. What is in the page cache costs no
  /// read and no copy. A file that is short or can't be read fails the load, and raises no signal unless you
  /// touch the missing bytes. See Buffer::map() for what a mapping can't promise.
  Result<Mapped> map(const File& file, const LoadOptions& options = {}) noexcept;

  /// Starts a batch, and returns at once. The whole batch is checked first: if a read doesn't fit its file
  /// or its destination, or two overlap in their destinations, nothing is written. Ranges in a file may
  /// overlap, and neighbours are merged. An empty batch succeeds.
  Result<Load> submit(const std::vector<Read>& reads, const LoadOptions& options = {}) noexcept;

 private:
  WEIGHTLIFT_HIDDEN explicit Engine(std::unique_ptr<detail::Runtime> runtime) noexcept;

  std::unique_ptr<detail::Runtime> runtime_;
};

}  // namespace weightlift
