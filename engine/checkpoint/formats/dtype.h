#pragma once

#include <cstdint>
#include <string_view>

namespace weightlift::detail::checkpoint {

// Elements are stored in blocks, which can't be cut. A block has one element, except in quantised types and
// in those of less than a byte.
struct Dtype {
  std::string_view name;
  uint32_t block_elements;
  uint32_t block_bytes;
  uint32_t number = 0;  // In a format that numbers its types.

  // No quantised block holds anything wider than a float.
  uint64_t alignment() const { return block_elements == 1 ? block_bytes : block_elements < 32 ? 1 : 4; }
};

}  // namespace weightlift::detail::checkpoint
