#include "checkpoint/formats/header.h"

#include <algorithm>
#include <tuple>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

void refuse_tensor(const Prefix& file, const TensorInfo& tensor, std::string_view fault) {
  refuse_damaged(file.name(), fmt::format("the tensor {} {}", quote(tensor.name), fault));
}

uint64_t count_elements(const Prefix& file, const TensorInfo& tensor) {
  uint64_t elements = 1;
  for (const uint64_t length : tensor.shape) {
    if (__builtin_mul_overflow(elements, length, &elements))
      refuse_tensor(file, tensor, "has a shape that overflows 64 bits");
  }
  return elements;
}

uint64_t count_bytes(const Prefix& file, const TensorInfo& tensor, const Dtype& dtype) {
  const uint64_t elements = count_elements(file, tensor);
  // Elements under a byte may end within a block.
  const uint64_t last =
      (elements % dtype.block_elements * dtype.block_bytes + dtype.block_elements - 1) / dtype.block_elements;
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(elements / dtype.block_elements, dtype.block_bytes, &bytes) ||
      __builtin_add_overflow(bytes, last, &bytes)) {
    refuse_tensor(file, tensor, "has a size that overflows 64 bits");
  }
  return bytes;
}

void check_extents(Header& header, const Prefix& file, uint64_t data_start, uint64_t padded_to) {
  std::vector<TensorInfo>& tensors = header.tensors;
  const auto earlier = [](const TensorInfo& a, const TensorInfo& b) {
    return std::tie(a.offset, a.bytes, a.name) < std::tie(b.offset, b.bytes, b.name);
  };
  if (!std::is_sorted(tensors.begin(), tensors.end(), earlier))
    std::sort(tensors.begin(), tensors.end(), earlier);

  uint64_t needed = data_start;
  const TensorInfo* previous = nullptr;
  for (TensorInfo& tensor : tensors) {
    uint64_t end = 0;
    if (__builtin_add_overflow(tensor.offset, data_start, &tensor.offset) ||
        __builtin_add_overflow(tensor.offset, tensor.bytes, &end)) {
      refuse_tensor(file, tensor, "has an offset that overflows 64 bits");
    }
    needed = std::max(needed, end);
    if (tensor.bytes == 0) continue;
    if (previous != nullptr && tensor.offset < previous->offset + previous->bytes) {
      refuse_tensor(file, tensor, fmt::format("overlaps {}", quote(previous->name)));
    }
    previous = &tensor;
  }
  const uint64_t size = file.file_size();
  if (needed > size && !tensors.empty()) refuse_cut_short(file.name(), size, needed, /*at_least=*/false);
  const uint64_t padded = (needed + padded_to - 1) / padded_to * padded_to;
  if (size > padded) {
    header.warnings.push_back(fmt::format("'{}' has {} extra {} after its last tensor.", file.name(),
                                          size - padded, size - padded == 1 ? "byte" : "bytes"));
  }
}

}  // namespace weightlift::detail::checkpoint
