#pragma once

#include <string>
#include <vector>

#include <weightlift/checkpoint.h>

#include "checkpoint/formats/dtype.h"
#include "checkpoint/formats/prefix.h"

namespace weightlift::detail::checkpoint {

// What one file says of itself. Its tensors are sorted by offset, lie within it, and don't overlap.
struct Header {
  std::vector<TensorInfo> tensors{};
  Metadata metadata{};
  bool has_metadata = true;
  std::vector<std::string> warnings{};
};

// What the parsers share. Each refuses a count that overflows.
[[noreturn]] void refuse_tensor(const Prefix& file, const TensorInfo& tensor, std::string_view fault);
uint64_t count_elements(const Prefix& file, const TensorInfo& tensor);
uint64_t count_bytes(const Prefix& file, const TensorInfo& tensor, const Dtype& dtype);

// Turns offsets that count from `data_start` into the file's own, sorts the tensors, and refuses any that
// overlap or lie outside the file. The file may be padded to a multiple of `padded_to`.
void check_extents(Header& header, const Prefix& file, uint64_t data_start, uint64_t padded_to);

}  // namespace weightlift::detail::checkpoint
