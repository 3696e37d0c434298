#pragma once

#include <vector>

#include <weightlift/c_checkpoint.h>
#include <weightlift/checkpoint.h>

#include "handles.h"

struct weightlift_checkpoint : weightlift::c::Tagged<weightlift::c::Tag::Checkpoint> {
  weightlift::Checkpoint checkpoint;
  // Views of it, as C wants them.
  std::vector<weightlift_file> shards{};
  std::vector<weightlift_tensor_info> tensors{};
  std::vector<const char*> metadata_keys{};
};
