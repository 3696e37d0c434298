#pragma once

#include <vector>

#include <weightlift/c_checkpoint.h>
#include <weightlift/checkpoint.h>

#include "handles.h"

struct weightlift_checkpoint : weightlift::c::Tagged<weightlift::c::Tag::Checkpoint> {
  weightlift::Checkpoint checkpoint;
  // The checkpoint's lists as C structs, which point into it.
  std::vector<weightlift_file> shards{};
  std::vector<weightlift_tensor_info> tensors{};
  std::vector<const char*> metadata_keys{};
};
