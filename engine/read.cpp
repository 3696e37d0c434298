#include <weightlift/read.h>

#include "access.h"

namespace weightlift {

Destination::Destination(void* data, size_t size, MemoryHint hint) noexcept
    : data_(static_cast<std::byte*>(data)), size_(size), hint_(hint) {}

Destination::Destination(Buffer& buffer, uint64_t offset) noexcept
    : data_(buffer.data()), size_(buffer.size()), offset_(offset), buffer_(detail::Access::part(buffer)) {}

Destination::Destination(Sink& sink, uint64_t offset) noexcept : offset_(offset), sink_(&sink) {}

}  // namespace weightlift
