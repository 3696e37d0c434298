#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/layout.h>
#include <weightlift/result.h>
#include <weightlift/unique_fd.h>

namespace weightlift {

namespace detail {
struct BufferPart;
}  // namespace detail

/// Owned memory to load into: private to the process, or behind a descriptor that a driver or another process
/// can take. It needs no engine, and its bytes are unspecified until they are loaded. A Destination or a Load
/// keeps the memory alive.
///
/// A child that is forked while a load is filling a private buffer must not touch it, or any other part of
/// the same allocation: the pages may be absent there. Once the load has ended, children inherit them as
/// usual.
class WEIGHTLIFT_EXPORT Buffer {
 public:
  /// `size` private bytes at a multiple of `alignment`, a power of two: huge pages, which load fastest, or
  /// the heap when it is small.
  static Result<Buffer> allocate(uint64_t size, uint64_t alignment = 4096) noexcept;

  /// Room for all of `file`, placed to line up with it, so that its blocks need no copy. For a slice, data()
  /// is therefore only as well aligned as the slice's offset.
  static Result<Buffer> allocate_for(const File& file) noexcept;

  /// Shared memory of exactly `size` bytes, sealed against shrinking. This and the next four start on a page.
  static Result<Buffer> allocate_memfd(uint64_t size) noexcept;

  /// Maps all of a writable memfd, which nobody may shrink meanwhile. On failure the descriptor is closed.
  static Result<Buffer> adopt_memfd(UniqueFd fd) noexcept;

  /// A dma-buf from one of the heaps in /dev/dma_heap. Loads reach it through staging, with one copy.
  ///
  /// A load into any dma-buf first waits for the devices whose fences are attached to it, and brackets its
  /// writes with DMA_BUF_IOCTL_SYNC. So all its reads into one dma-buf complete together: to use each layer
  /// as it arrives, give each its own. Bracket your own use of data() yourself, and never during a load: a
  /// sync covers every part of the dma-buf, and can discard what the CPU has written. For that reason one
  /// engine's loads into it take turns, and two engines must not load into it at once.
  static Result<Buffer> allocate_dma_buf(uint64_t size, std::string_view heap = "system") noexcept;

  /// Maps all of a driver's dma-buf, which must be writable. On failure the descriptor is closed.
  static Result<Buffer> adopt_dma_buf(UniqueFd fd) noexcept;

  /// A dma-buf that /dev/udmabuf makes of a memfd. Loads fill it through that, with no copy.
  static Result<Buffer> allocate_udmabuf(uint64_t size) noexcept;

  /// A private, copy-on-write mapping of `file`, which it may outlive. data() is aligned as for
  /// allocate_for(). Unlike Engine::map() it reads nothing: fill it with reads into
  /// Destination::in_mapping(). It can be no other kind of destination. Make it read-only with mprotect()
  /// before any mlock(), which would otherwise copy it.
  ///
  /// A mapping is the page cache itself, so it can't keep the promises of owned memory. It shows a later
  /// rewrite of the file. The kernel may drop its pages, and reads them again when they are touched. Touching
  /// a page raises SIGBUS if the file has shrunk, or if the page isn't resident and the storage fails.
  static Result<Buffer> map(const File& file) noexcept;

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

  /// The memfd or the dma-buf (for a udmabuf too), or -1 for private memory or a mapping. The buffer owns it:
  /// dup() it for whoever will close it.
  int fd() const noexcept;
  /// Where data() lies in that descriptor's memory: 0 but for a part of a split.
  uint64_t fd_offset() const noexcept;

  /// Hands the memory to one new owner for each of `parts`, which must not overlap, and leaves this buffer
  /// empty; on failure it is unchanged. No byte moves. A part's whole pages are freed with it (unless the
  /// buffer came from the heap or has a descriptor), and all that remains with the last part. Memory that
  /// lies between freed parts gets no new huge pages, so load it first.
  Result<std::vector<Buffer>> split(const std::vector<Extent>& parts) noexcept;

 private:
  friend struct detail::Access;
  WEIGHTLIFT_HIDDEN explicit Buffer(std::shared_ptr<detail::BufferPart> part) noexcept;

  std::shared_ptr<detail::BufferPart> part_;
};

}  // namespace weightlift
