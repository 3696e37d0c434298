#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <weightlift/checkpoint.h>

#include "common/placement.h"

namespace weightlift::detail::checkpoint {

// A request that has been checked: the bytes of one tensor that it asks for. Valid while its checkpoint is.
struct Part : Placeable {
  static Part from(const Checkpoint& checkpoint, const TensorRequest& request, uint64_t alignment);

  const TensorInfo* tensor = nullptr;
  std::vector<uint64_t> shape{};
};

// Refuses a request or an option that is wrong.
std::vector<Part> parts_of(const Checkpoint& checkpoint, std::span<const TensorRequest> requests,
                           const TensorOptions& options);

}  // namespace weightlift::detail::checkpoint
