#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <weightlift/checkpoint.h>

namespace weightlift::detail::checkpoint {

// A request that has been checked: the bytes of one tensor that it asks for. Valid while its checkpoint is.
//
// They are runs of `run_bytes`, packed together, one for each index into `steps`.
struct Part {
  static Part from(const Checkpoint& checkpoint, const TensorRequest& request, uint64_t alignment);

  Read read_into(const Destination& destination) const;

  // The most bytes that it adds to a layout, with padding.
  uint64_t most_room() const;

  const TensorInfo* tensor = nullptr;
  const File* file = nullptr;
  std::vector<uint64_t> shape{};
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  uint64_t offset = 0;
  uint64_t run_bytes = 0;
  std::vector<Repeat> steps{};  // Innermost first.
  bool needs_memory = true;     // False if it has a destination, or a place in a mapping.
};

// Refuses a request or an option that is wrong.
std::vector<Part> parts_of(const Checkpoint& checkpoint, std::span<const TensorRequest> requests,
                           const TensorOptions& options);

// The parts' indices, by shard and offset.
std::vector<size_t> in_file_order(const std::vector<Part>& parts);

// Lays the parts out in file order, so that neighbours in a file adjoin in memory. Those that don't need
// memory get empty extents.
TensorLayout lay_out_parts(const std::vector<Part>& parts);

}  // namespace weightlift::detail::checkpoint
