#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <weightlift/file.h>
#include <weightlift/layout.h>
#include <weightlift/result.h>

namespace weightlift {

namespace detail {
struct BufferPart;
}  // namespace detail

/// Owned host memory that loads fast: huge pages, or the heap when it is small. It needs no engine, and its
/// bytes are unspecified until they are loaded. A Destination or a Load keeps the memory alive.
///
/// A child that is forked while a load is filling a buffer must not touch it, or any other part of the same
/// allocation: the pages may be absent there. Once the load has ended, children inherit them as usual.
class Buffer {
 public:
  /// `size` bytes at a multiple of `alignment`, a power of two.
  static Result<Buffer> allocate(uint64_t size, uint64_t alignment = 4096) noexcept;

  /// Room for all of `file`, placed to line up with it, so that its blocks need no copy. For a slice, data()
  /// is therefore only as well aligned as the slice's offset.
  static Result<Buffer> allocate_for(const File& file) noexcept;

  /// Empty, as is one that was moved from.
  Buffer() noexcept = default;
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() = default;

  std::byte* data() noexcept;
  const std::byte* data() const noexcept;
  size_t size() const noexcept;

  /// Hands the memory to one new owner for each of `parts`, which must not overlap, and leaves this buffer
  /// empty; on failure it is unchanged. No byte moves. A part's whole pages are freed with it (unless the
  /// buffer came from the heap), and all that remains with the last part.
  Result<std::vector<Buffer>> split(const std::vector<Extent>& parts) noexcept;

 private:
  friend struct detail::Access;
  explicit Buffer(std::shared_ptr<detail::BufferPart> part) noexcept;

  std::shared_ptr<detail::BufferPart> part_;
};

}  // namespace weightlift
