#pragma once

#include <cstdint>
#include <string_view>

#include <weightlift/checkpoint.h>

namespace weightlift::detail::checkpoint {

// Elements are stored in blocks, which can't be cut. A block has one element, except in quantised types and
// in those of less than a byte.
struct Dtype {
  std::string_view name;
  uint32_t block_elements;
  uint32_t block_bytes;

  // No quantised block holds anything wider than a float.
  uint64_t alignment() const { return block_elements == 1 ? block_bytes : block_elements < 32 ? 1 : 4; }
};

// Null for one that we don't know.
const Dtype* find_dtype(CheckpointFormat format, std::string_view name);
const Dtype* find_ggml_type(uint32_t number);

}  // namespace weightlift::detail::checkpoint
