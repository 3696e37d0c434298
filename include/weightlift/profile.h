#pragma once

// Not part of the core: link weightlift::profile.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string_view>

#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/options.h>
#include <weightlift/result.h>

namespace weightlift {

namespace detail {
struct ProfileTable;
}  // namespace detail

/// How one io mode did on a cold file. As it is constructed, it is worse than any that was measured.
struct ModePerformance {
  double bytes_per_second = 0;
  double cpu_seconds_per_gb = std::numeric_limits<double>::infinity();
  /// The best that were found. 0 if the default was best, or the mode has no such setting.
  size_t chunk_bytes = 0;
  uint32_t depth = 0;
};

/// One drive's performance table, as `weightlift bench --save-profile` writes it. Cheap to copy, and safe
/// to share between threads.
class WEIGHTLIFT_EXPORT Profile {
 public:
  /// A profile that is damaged, or newer than this library, is an error that names the line.
  static Result<Profile> parse(std::string_view text) noexcept;
  static Result<Profile> read(const File& file) noexcept;

  // Moving copies, so that no Profile is ever empty.
  Profile(const Profile&) noexcept = default;
  Profile& operator=(const Profile&) noexcept = default;
  ~Profile() = default;

  /// Looks up a mode by the name that `weightlift bench` gives it. One that is missing counts as the worst.
  ModePerformance find(std::string_view mode) const noexcept;

  /// The settings of the engine's fastest mode, among those on `queue` if that isn't Auto. Where io_uring
  /// was fastest the queue stays Auto, so that it can still fall back.
  Options best_options(Queue queue = Queue::Auto) const noexcept;

  /// That mode's cache policy: Buffered where the page cache clearly beat direct reads, and otherwise Auto.
  /// It is for paths: Buffered fails on a descriptor that has O_DIRECT and can't be opened again.
  Cache best_cache(Queue queue = Queue::Auto) const noexcept;

 private:
  WEIGHTLIFT_HIDDEN explicit Profile(std::shared_ptr<const detail::ProfileTable> table) noexcept;

  std::shared_ptr<const detail::ProfileTable> table_;
};

}  // namespace weightlift
