#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/formats/header.h"

namespace weightlift::detail::checkpoint {

struct Shard {
  File file;
  Header header;
};

// What lies behind a Checkpoint.
struct Contents {
  // Refuses shards that aren't one model, or not all of it. `shards` is not empty.
  static std::shared_ptr<const Contents> join(std::vector<Shard> shards);

  const TensorInfo* find(std::string_view name) const;

  CheckpointFormat format = CheckpointFormat::Safetensors;
  std::vector<File> files;
  std::vector<TensorInfo> tensors;
  // Allocating and freeing each entry on its own would slow the opening of a large model by a twentieth.
  std::pmr::monotonic_buffer_resource index_memory;
  std::pmr::unordered_map<std::string_view, const TensorInfo*> by_name{&index_memory};
  Metadata metadata;
  bool has_metadata = false;
  std::vector<std::string> warnings;
};

// For a part of a split GGUF model, the number of its parts. For any other header, 1.
uint64_t split_count(const Header& header);

}  // namespace weightlift::detail::checkpoint
