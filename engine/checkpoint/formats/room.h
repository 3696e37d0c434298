#pragma once

// For a format whose header gives each tensor's start and not its size. The size follows from the type, but
// forks of ggml add types, and give known numbers to other blocks. What is left to go by is a tensor's
// *room*: the bytes up to the next tensor, or to the end of the file.

#include <span>

#include "checkpoint/formats/header.h"

namespace weightlift::detail::checkpoint {

// The type that a header gives a tensor.
struct StatedType {
  uint32_t number;
  const Dtype* dtype;  // Null if we don't know it.
};

// Sets each tensor's dtype and bytes. `types` has one for each, and offsets count from `data_start`. Tensors
// of a type that is unknown, or that plainly has other blocks than ours, become TYPE_n and get their room.
// Refuses a file that leaves it open where a tensor ends.
void size_tensors(Header& header, std::span<const StatedType> types, const Prefix& file, uint64_t data_start,
                  uint64_t alignment);

}  // namespace weightlift::detail::checkpoint
