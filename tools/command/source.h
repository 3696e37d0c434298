#pragma once

#include <sys/stat.h>

#include <string>

#include <weightlift/file.h>
#include <weightlift/options.h>

namespace weightlift::command {

struct Source {
  File file;
  struct stat status;  // Its identity, which an output must not share.
};

// Whether a SOURCE is meant as "fd:///N", well formed or not.
inline bool is_descriptor(const std::string& name) { return name.starts_with("fd:/"); }

// Opens a path or adopts "fd:///N". Call it before opening anything else: that could take the number of a
// descriptor that the user thinks is open.
Result<Source> open_source(const std::string& name, Cache cache);

// Whether a SOURCE is a folder, or an index by its name.
bool names_many_files(const std::string& name);

}  // namespace weightlift::command
