#pragma once

#include <sys/stat.h>

#include <vector>

#include <weightlift/checkpoint.h>

#include "commands.h"

namespace weightlift::command {

// What `load` or `warm` was asked for: a range of one file, or tensors.
struct Selection {
  struct Range {
    size_t file;      // Which of `files`.
    uint64_t offset;  // In that file.
    Extent place;     // In the memory.
  };

  // Call these before opening anything else, as open_source(). The second takes even one file as a
  // checkpoint.
  static Result<Selection> open(const SelectionArguments& arguments, Cache cache);
  static Result<Selection> open_tensors(const SelectionArguments& arguments, Cache cache);

  // If `source` is a folder, adds its indexes to `sources`.
  void protect_indexes(const std::string& source);

  std::vector<File> files;
  std::vector<Range> ranges;  // In the order that --output writes them.
  uint64_t size = 0;          // Of the memory.
  uint64_t alignment = 1;
  bool is_tensors = false;
  std::vector<struct stat> sources;  // The files that an output must not replace.
};

}  // namespace weightlift::command
