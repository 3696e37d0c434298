#pragma once

// Link weightlift::executorch.

#include <executorch/runtime/core/data_loader.h>

#include <cstddef>
#include <functional>
#include <memory>

#include <weightlift/engine.h>
#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/options.h>
#include <weightlift/report.h>
#include <weightlift/result.h>

namespace weightlift {

struct ExecuTorchOptions {
  /// Told the cause and the remedy of each failure, which ExecuTorch's codes can't carry. It is called on the
  /// thread that failed, so perhaps on several at once, and must not throw.
  std::function<void(const Error&)> on_error{};
  /// The most memory for bytes that haven't been asked for yet. Delegates ask for one tensor at a time, and
  /// the drive would idle while they repack it. What is never asked for stays until the loader goes. Under 2
  /// MiB turns reading ahead off.
  size_t read_ahead_bytes = 32 << 20;
  /// For "fd:///N".
  AdoptOptions adopt{};
  Options engine{};
  Cache cache = Cache::Auto;
  /// Serve segments from a read-only mapping, in place of MmapDataLoader. The whole file is made resident in
  /// the background if it fits the free memory, and load() returns once its segment is. So a second run reads
  /// and copies nothing, but the segments have the risks of any mapping: see Buffer::map().
  bool mapped = false;
  /// If given, the loader uses and keeps this engine, and ignores `engine`. Otherwise each loader has threads
  /// and descriptors of its own.
  std::shared_ptr<Engine> shared_engine{};
};

/// A DataLoader for .pte and .ptd files, to use in place of FileDataLoader. Safe from any number of threads.
/// The buffers that it gives may outlive it. It has an Engine, so a forked child needs a loader of its own.
/// One that was moved from fails with InvalidState.
///
/// Its codes are FileDataLoader's: InvalidArgument for a bad argument or range, MemoryAllocationFailed, and
/// AccessFailed for a file that can't be opened or read. A queue or cache policy that can't be had is
/// NotSupported.
class WEIGHTLIFT_EXPORT ExecuTorchLoader final : public executorch::runtime::DataLoader {
 public:
  /// `source` is a path, or "fd:///N" to take that descriptor over, on failure too. What load() gives lies at
  /// a multiple of `alignment`, a power of two. A segment whose offset in the file is no such multiple costs
  /// a copy.
  static executorch::runtime::Result<ExecuTorchLoader> from(const char* source,
                                                            size_t alignment = alignof(std::max_align_t),
                                                            const ExecuTorchOptions& options = {}) noexcept;

  /// The same for any File: a borrowed descriptor, or a model inside an APK.
  static executorch::runtime::Result<ExecuTorchLoader> from(const File& file,
                                                            size_t alignment = alignof(std::max_align_t),
                                                            const ExecuTorchOptions& options = {}) noexcept;

  /// In place of FileDescriptorDataLoader's. Unlike from(), it takes only "fd:///N", and leaves the
  /// descriptor open if the alignment is bad. A descriptor that can't be read is AccessFailed.
  // NOLINTNEXTLINE(readability-identifier-naming): ExecuTorch's name.
  static executorch::runtime::Result<ExecuTorchLoader> fromFileDescriptorUri(
      const char* uri, size_t alignment = alignof(std::max_align_t),
      const ExecuTorchOptions& options = {}) noexcept;

  ExecuTorchLoader(ExecuTorchLoader&&) noexcept;
  ExecuTorchLoader& operator=(ExecuTorchLoader&&) noexcept;
  ExecuTorchLoader(const ExecuTorchLoader&) = delete;
  ExecuTorchLoader& operator=(const ExecuTorchLoader&) = delete;
  ~ExecuTorchLoader() override;

  [[nodiscard]] executorch::runtime::Result<executorch::runtime::FreeableBuffer> load(
      size_t offset, size_t size, const SegmentInfo& segment_info) const noexcept override;
  [[nodiscard]] executorch::runtime::Error load_into(size_t offset, size_t size,
                                                     const SegmentInfo& segment_info,
                                                     void* buffer) const noexcept override;
  [[nodiscard]] executorch::runtime::Result<size_t> size() const noexcept override;

  /// How the bytes so far came. Those that were read ahead count as staged, unless they were buffered, and
  /// `bytes_read` has those that were never asked for too. Of the times it has only `seconds`, summed over
  /// the calls. With `mapped`, all count as mapped, even those that were then copied.
  Result<Report> report() const noexcept;

 private:
  struct WEIGHTLIFT_HIDDEN State;
  WEIGHTLIFT_HIDDEN explicit ExecuTorchLoader(std::unique_ptr<State> state) noexcept;

  std::unique_ptr<State> state_;
};

}  // namespace weightlift
