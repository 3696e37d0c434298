#pragma once

// How an unfinished download shows. Many downloaders take a file's whole room first, so its size and its
// header can be right while its tensors are zeros.

#include <optional>
#include <string>

#include "checkpoint/contents.h"
#include "checkpoint/locate/folder.h"

namespace weightlift::detail::checkpoint {

// If a downloader gives this name to an unfinished file, or to the control file that it keeps beside one: the
// name of the finished file, as far as that can be told.
std::optional<std::string> download_target(const std::string& name);

// The name of the control file beside a file that already has its final name.
std::optional<std::string> control_file_of(const Folder& folder, const std::string& name);

// Something in the listing that seems to be on its way to becoming the file `name`.
std::optional<std::string> download_of(const Folder& folder, const std::string& name);

// The path of an unfinished file that Hugging Face's client keeps for this folder. Its name doesn't tell what
// it will become.
std::optional<std::string> hub_download_for(const Folder& folder);

// Refuses a file that has its final name, if what lies beside it shows it to be unfinished.
void check_finished(const Folder& folder, const std::string& name, const File& file);

// Whether a file's name leaves it open if it is finished: a model's name with a downloader's suffix, or
// unless the file `was_named` by the caller, with any suffix.
bool has_doubtful_name(const std::string& name, bool was_named);

// For such a file. Refuses it if it has holes or its last tensor ends in zeros, and otherwise adds a warning.
void check_doubtful(Shard& shard);

}  // namespace weightlift::detail::checkpoint
