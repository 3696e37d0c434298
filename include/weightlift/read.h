#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <weightlift/buffer.h>
#include <weightlift/file.h>
#include <weightlift/sink.h>

namespace weightlift {

/// What the caller knows of its own memory. A wrong hint costs time, never bytes.
enum class MemoryHint {
  None,
  Unpinnable,  ///< The kernel can't read into it directly (a mapped dma-buf), so don't try.
};

/// Where a read's bytes go. They fill it from its start, and nothing beyond them is written.
class Destination {
 public:
  /// The caller's writable memory, at any address. Keep it valid, and leave it alone, until Load::next()
  /// has named the read or the load has ended.
  Destination(void* data, size_t size, MemoryHint hint = MemoryHint::None) noexcept;

  /// A buffer, or a sink, from `offset` to its end.
  Destination(Buffer& buffer, uint64_t offset = 0) noexcept;
  Destination(Sink& sink, uint64_t offset = 0) noexcept;

 private:
  friend struct detail::Access;

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  uint64_t offset_ = 0;
  Sink* sink_ = nullptr;
  std::shared_ptr<detail::BufferPart> buffer_;
  MemoryHint hint_ = MemoryHint::None;
};

/// `length` bytes from `offset` in `file`. With a `count`, that many such ranges, starting `stride` bytes
/// apart in the file (at least `length`) and packed together in the destination: some columns of a matrix.
struct Read {
  File file;
  uint64_t offset = 0;
  uint64_t length = 0;
  Destination destination;
  uint64_t count = 1;
  uint64_t stride = 0;
};

}  // namespace weightlift
