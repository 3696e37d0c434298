#pragma once

#include <string>

#include "checkpoint/locate/folder.h"

namespace weightlift::detail::checkpoint {

// What a folder's config.json says of its weights.
struct Config {
  // One that is absent or broken says nothing, since weights load without it. It is refused only if it seems
  // to name them, and that can't be read.
  static Config of(const Folder& folder);

  std::string weights;  // transformers loads this file, if it is named. It lies within the folder.
  bool is_for_diffusers = false;
};

}  // namespace weightlift::detail::checkpoint
