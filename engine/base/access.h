#pragma once

#include <memory>
#include <utility>

#include <weightlift/buffer.h>
#include <weightlift/fence.h>
#include <weightlift/file.h>
#include <weightlift/load.h>
#include <weightlift/read.h>

namespace weightlift::detail {

// The core's way into the private parts of the public classes.
struct Access {
  template <typename T, typename... Arguments>
  static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }

  static const std::shared_ptr<OpenFile>& open_file(const File& file) { return file.file_; }
  // Where the window starts in the whole file.
  static uint64_t base(const File& file) { return file.base_; }

  static const std::shared_ptr<BufferPart>& part(const Buffer& buffer) { return buffer.part_; }

  // A destination is `size` bytes of memory or of a sink, to be filled from `offset` on.
  struct Place {
    std::byte* memory;
    Sink* sink;
    uint64_t size;
    uint64_t offset;
  };
  static Place place(const Destination& to) {
    return {to.data_, to.sink_, to.sink_ != nullptr ? to.sink_->size() : to.size_, to.offset_};
  }
  static const std::shared_ptr<BufferPart>& part(const Destination& to) { return to.buffer_; }
  static MemoryHint hint(const Destination& to) { return to.hint_; }
  static bool is_memfd(const Destination& to) { return to.is_memfd_; }
  static bool is_in_mapping(const Destination& to) { return to.is_in_mapping_; }
  static std::optional<int> dma_buf(const Destination& to) { return to.dma_buf_; }

  // Null for a fence that was made signaled when memory had run out.
  static FenceSource* source(const Fence& fence) { return fence.source_.get(); }
};

}  // namespace weightlift::detail
