#include "checkpoint/locate/index.h"

#include <algorithm>
#include <bit>
#include <filesystem>

#include "checkpoint/formats/json.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

// Windows saves text with a byte-order mark, and its PowerShell as UTF-16.
std::string as_utf8(std::string_view text, std::string_view index) {
  if (!has_utf16_mark(text))
    return std::string(text.substr(text.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0));
  std::u16string units;
  for (size_t at = 2; at + 1 < text.size(); at += 2) {
    const auto unit = static_cast<uint16_t>(little_endian(text.substr(at, 2)));
    units += static_cast<char16_t>(text.front() == '\xff' ? unit : std::rotl(unit, 8));
  }
  try {
    // A path is the standard library's one converter that isn't deprecated.
    return std::filesystem::path(units).string();
  } catch (const std::runtime_error&) {
    refuse_damaged(index, "its text is not UTF-16");
  }
}

// Refuses a name that leaves the index's folder. A symbolic link may still lead out, since a hub's cache is
// made of them.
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

}  // namespace

std::optional<Index> parse_index(Prefix& file) {
  if (file.file_size() > kMostJsonBytes) refuse_over_limit(file.name(), "bytes for an index", kMostJsonBytes);
  simdjson::dom::parser parser;
  const simdjson::dom::object root =
      parse_object(parser, as_utf8(file.first(file.file_size()), file.name()), file.name(), "its text");
  simdjson::dom::object weight_map;
  if (root["weight_map"].get(weight_map) != simdjson::SUCCESS) return std::nullopt;
  if (weight_map.size() > kMostTensors) refuse_over_limit(file.name(), "tensors", kMostTensors);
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
