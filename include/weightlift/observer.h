#pragma once

#include <cstddef>
#include <cstdint>

#include <weightlift/export.h>
#include <weightlift/result.h>

namespace weightlift {

/// Sees a load's bytes on their way, to verify them for example. The caller keeps it alive until the load
/// has ended. It is called as a Sink is, and an error from it fails the load with that error.
///
/// It is shown the staging memory, never a destination, so an observed load copies each byte once. Because
/// Load::next() doesn't wait for it, only the fence tells that the bytes were accepted.
class WEIGHTLIFT_EXPORT Observer {
 public:
  /// `size` bytes of the batch's read number `read`, from `offset` in that read's File.
  struct Chunk {
    size_t read = 0;
    uint64_t offset = 0;
    const std::byte* data = nullptr;  ///< Valid during the call.
    size_t size = 0;
  };

  virtual ~Observer() = default;

  /// Chunks come in file order, and files in the order that the batch first names them. Bytes that two
  /// reads share are shown once for each.
  virtual Result<void> observe(Chunk chunk) noexcept = 0;

  /// The verdict. Called before the fence, and only if every byte has been shown and delivered.
  virtual Result<void> finish() noexcept { return {}; }
};

}  // namespace weightlift
