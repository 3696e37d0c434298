#include <weightlift/read.h>

#include "base/access.h"
#include "memory/buffer_part.h"

namespace weightlift {

Destination::Destination(void* data, size_t size, MemoryHint hint) noexcept
    : data_(static_cast<std::byte*>(data)), size_(size), hint_(hint) {}

Destination::Destination(void* data, size_t size, DmaBuf dma_buf) noexcept
    : data_(static_cast<std::byte*>(data)),
      size_(size),
      hint_(MemoryHint::Unpinnable),
      dma_buf_(dma_buf.fd) {}

Destination::Destination(Buffer& buffer, uint64_t offset) noexcept
    : data_(buffer.data()), size_(buffer.size()), offset_(offset), buffer_(detail::Access::part(buffer)) {
  if (!buffer_) return;
  using Kind = detail::HostMemory::Kind;
  const Kind kind = buffer_->memory->kind();
  hint_ = kind == Kind::DmaBuf ? MemoryHint::Unpinnable : MemoryHint::HugePages;
  is_memfd_ = kind == Kind::Memfd;
  if (kind == Kind::DmaBuf || kind == Kind::Udmabuf) dma_buf_ = buffer.fd();
}

Destination::Destination(Sink& sink, uint64_t offset) noexcept : offset_(offset), sink_(&sink) {}

Destination Destination::in_mapping(Buffer& mapping, uint64_t offset) noexcept {
  Destination destination(mapping, offset);
  destination.is_in_mapping_ = true;
  return destination;
}

Destination Destination::after(uint64_t bytes) const noexcept {
  Destination later = *this;
  later.offset_ = bytes <= UINT64_MAX - offset_ ? offset_ + bytes : UINT64_MAX;
  return later;
}

}  // namespace weightlift
