#pragma once

// Folders that keep their models in other folders.

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/locate/folder.h"

namespace weightlift::detail::checkpoint {

// For a model's folder in a Hugging Face cache (models--org--name): the snapshot that refs/main names, or
// with no such file, the only one. Empty for any other folder.
std::optional<std::filesystem::path> hub_snapshot(const Folder& folder);

// Whether it is the root of a diffusers pipeline, whose components are its subfolders.
bool is_pipeline(const Folder& folder);

// Their names, each with a slash. It goes by the names of their files, and opens none. Companions count only
// in a pipeline, and so do formats that we don't read.
std::vector<std::string> subfolders_with_models(const Folder& folder);

}  // namespace weightlift::detail::checkpoint
