#pragma once

#include <filesystem>

namespace weightlift::detail::checkpoint {

// The file that stands for the one model in a folder: its index, its first part, or its only file.
std::filesystem::path find_model(const std::filesystem::path& folder);

}  // namespace weightlift::detail::checkpoint
