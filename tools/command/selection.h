#pragma once

#include <sys/stat.h>

#include <vector>

#include <weightlift/checkpoint.h>

#include "commands.h"

namespace weightlift::command {

// What `load` was asked for: a range of one file, or tensors.
struct Selection {
  struct Range {
    File file;
    uint64_t offset;  // In that file.
    Extent place;     // In the memory.
  };

  // Call it before opening anything else, as open_source().
  static Result<Selection> open(const LoadArguments& arguments);

  std::vector<Range> ranges;  // In the order that --output writes them.
  uint64_t size = 0;          // Of the memory.
  uint64_t alignment = 1;
  bool is_tensors = false;
  std::vector<struct stat> sources;  // The files that an output must not replace.
};

}  // namespace weightlift::command
