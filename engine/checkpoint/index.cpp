#include "index.h"

#include <algorithm>
#include <filesystem>

#include "ceilings.h"
#include "json.h"
#include "refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Windows saves text with a byte-order mark, and its PowerShell as UTF-16. JSON's escapes are UTF-16 too.
std::string without_mark(std::string_view text) {
  const bool big_endian = text.starts_with("\xfe\xff");
  if (!big_endian && !text.starts_with("\xff\xfe"))
    return std::string(text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0));
  std::string narrow;
  for (size_t at = 2; at + 1 < text.size() && narrow.size() <= kMostJsonBytes; at += 2) {
    uint64_t unit = little_endian(text.substr(at, 2));
    if (big_endian) unit = (unit & 0xffU) << 8U | unit >> 8U;
    narrow += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return narrow;
}

// Links are followed all the same: a hub's cache is made of them.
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
      parse_object(parser, without_mark(file.first(file.file_size())), file.name(), "its text");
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
