#pragma once

#include <string>

#include <weightlift/checkpoint.h>

namespace weightlift::command {

// For a file whose bytes were loaded as they are, and whose name promises a model.
void warn_if_failed_download(const std::string& name);

// Prints a checkpoint's warnings.
void warn_of(const Checkpoint& checkpoint);

}  // namespace weightlift::command
