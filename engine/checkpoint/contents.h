#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "header.h"

namespace weightlift::detail::checkpoint {

struct Shard {
  File file;
  Header header;
};

// What lies behind a Checkpoint.
struct Contents {
  struct Entry {
    size_t hash;
    const TensorInfo* tensor;
  };

  // Refuses shards that aren't one model, or not all of it. There is one at least.
  static std::shared_ptr<const Contents> join(std::vector<Shard> shards);

  const TensorInfo* find(std::string_view name) const;

  CheckpointFormat format = CheckpointFormat::Safetensors;
  std::vector<File> files;
  std::vector<TensorInfo> tensors;
  std::vector<Entry> by_name;  // Sorted by hash, and then by name.
  Metadata metadata;
  bool has_metadata = false;
  std::vector<std::string> warnings;
};

// How many parts the GGUF model has that this is one of. For any other header, 1.
uint64_t split_count(const Header& header);

}  // namespace weightlift::detail::checkpoint
