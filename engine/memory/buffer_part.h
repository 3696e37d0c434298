#pragma once

#include <memory>
#include <utility>

#include "memory/host_memory.h"

namespace weightlift::detail {

// What a Buffer points to: a range of one allocation, which it keeps alive.
struct BufferPart {
  BufferPart(std::shared_ptr<HostMemory> whole, std::byte* start, size_t length)
      : memory(std::move(whole)), data(start), size(length) {}
  BufferPart(const BufferPart&) = delete;
  BufferPart& operator=(const BufferPart&) = delete;
  ~BufferPart() {
    if (owns_pages) memory->discard_for_good(data, size);
  }

  std::shared_ptr<HostMemory> memory;
  std::byte* data;
  size_t size;
  bool owns_pages = false;  // Set for the pieces of a split, which may go long before the allocation does.
};

}  // namespace weightlift::detail
