#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/formats/format.h"

namespace weightlift::detail::checkpoint {

struct Shard {
  static Shard from(Scanned scanned) {
    return {scanned.prefix.file(), scanned.format->id, scanned.outline.split, scanned.parse()};
  }

  File file;
  CheckpointFormat format;
  std::optional<Split> split;
  Header header;
};

// What lies behind a Checkpoint.
struct Contents {
  // Refuses shards that aren't one model, or not all of it. `shards` is not empty. `warnings` come before the
  // shards' own.
  static std::shared_ptr<const Contents> join(std::vector<Shard> shards,
                                              std::vector<std::string> warnings = {});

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

}  // namespace weightlift::detail::checkpoint
