#pragma once

#include <algorithm>
#include <regex>
#include <string_view>

namespace weightlift::detail {

// Whether a path ends as the parts of a split GGUF do: "-00001-of-00003.gguf".
inline bool is_split_gguf_name(std::string_view path) {
  path.remove_prefix(path.size() - std::min<size_t>(path.size(), 32));  // The matcher recurses for each byte.
  return std::regex_search(path.begin(), path.end(), std::regex(R"(-\d+-of-\d+\.gguf$)"));
}

}  // namespace weightlift::detail
