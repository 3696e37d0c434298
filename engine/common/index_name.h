#pragma once

#include <string_view>

namespace weightlift::detail {

// Whether a path ends in a name like model.safetensors.index.json, model.safetensors.index.fp16.json or
// index.json.
inline bool is_index_name(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.ends_with(".json") &&
         (name.starts_with("index.") || name.find(".index.") != std::string_view::npos);
}

}  // namespace weightlift::detail
