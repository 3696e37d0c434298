#include "checkpoint/locate/index.h"

#include <algorithm>
#include <filesystem>

#include "checkpoint/formats/json.h"
#include "checkpoint/locate/text_file.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

std::string path_within_folder(std::string_view name, std::string_view index) {
  const std::filesystem::path path(name);
  if (name.empty() || name.find('\0') != std::string_view::npos || path.is_absolute() ||
      std::find(path.begin(), path.end(), "..") != path.end()) {
    refuse(
        ErrorCode::InvalidFormat,
        "'{}' names the shard {}, which is not within its folder: correct the index, or distrust the model",
        index, quote(name));
  }
  return path.lexically_normal();
}

std::optional<Index> parse_index(Prefix& file) {
  if (file.file_size() > kMostJsonBytes) refuse_over_limit(file.name(), "bytes for an index", kMostJsonBytes);
  std::string converted;
  const JsonText json{text_of(file, converted), file.name(), "its text"};
  scan_object(json, [&](std::span<const std::string_view> keys, uint64_t members) {
    if (keys.size() == 1 && keys.front() == "weight_map" && members > kMostTensors)
      refuse_over_limit(file.name(), "tensors", kMostTensors);
  });
  simdjson::dom::parser parser;
  simdjson::dom::object weight_map;
  if (parse_object(parser, json)["weight_map"].get(weight_map) != simdjson::SUCCESS) return std::nullopt;
  if (weight_map.size() == 0) refuse_damaged(file.name(), "its weight_map is empty");

  Index index;
  std::string_view last_shard;
  std::vector<std::string>* names = nullptr;
  for (const auto [tensor, value] : weight_map) {
    std::string_view shard;
    if (value.get(shard) != simdjson::SUCCESS)
      refuse_damaged(file.name(), fmt::format("it gives {} no file name", quote(tensor)));
    if (names == nullptr || shard != last_shard) names = &index[path_within_folder(shard, file.name())];
    last_shard = shard;
    names->emplace_back(tensor);
  }
  return index;
}

}  // namespace weightlift::detail::checkpoint
