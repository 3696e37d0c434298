#include "sniff.h"

#include <algorithm>
#include <array>

#include "refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSpace = " \t\r\n";

std::string_view start_of(Prefix& file) { return file.first(std::min<uint64_t>(file.file_size(), 1024)); }

// With no byte-order mark, leading space, or zero bytes of UTF-16. Empty if it isn't text.
std::string as_text(std::string_view start) {
  std::string text(start);
  if (start.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) std::erase(text.erase(0, 2), '\0');
  const auto is_control = [](char byte) {
    return static_cast<unsigned char>(byte) < 0x20 && byte != '\x1b' &&
           kSpace.find(byte) == std::string_view::npos;
  };
  if (std::any_of(text.begin(), text.end(), is_control)) return {};
  return text.erase(0, text.find_first_not_of(kSpace));
}

// It has no magic number: only a length that no text could spell, and then an object.
bool starts_as_safetensors(std::string_view start) {
  if (start.size() < 8 || little_endian(start.substr(0, 8)) < 2) return false;
  if (start[7] != 0)
    return (start[7] == '\xff' || as_text(start).empty()) &&
           start.substr(8).starts_with("{\"");  // A damaged length.
  const size_t first = start.find_first_not_of(kSpace, 8);
  return first == std::string_view::npos || start[first] == '{';
}

std::string explain_text(std::string_view text) {
  constexpr const char* kRemedy = "download the real file";
  if (text.starts_with("version https://git-lfs") || text.starts_with("version https://hawser")) {
    return fmt::format("a Git LFS pointer, not a model: {}, with 'git lfs pull' for example", kRemedy);
  }
  if (text.starts_with('<'))
    return fmt::format("a web page (HTML or XML), not a model: {}, not the page that shows it", kRemedy);
  if (text.starts_with('{') && text.find("\"weight_map\"") != std::string_view::npos) {
    return "an index, not a shard: open it by its path, or give the shards that it names";
  }
  return fmt::format("{}, not a model (it starts with {}): {}", text.starts_with('{') ? "JSON text" : "text",
                     quote(text.substr(0, std::min<size_t>(text.find_first_of("\r\n"), 60))), kRemedy);
}

std::string explain(std::string_view start) {
  constexpr std::string_view kPickle =
      "a PyTorch pickle (.bin, .pt or .pth), which has no table of tensors to read: convert it to "
      "safetensors";
  constexpr std::string_view kOldGgml = "a GGML file from before GGUF: convert it to GGUF";
  constexpr std::string_view kCompressed = "a compressed file: unpack it first";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kSignatures{
      {{"PK\x03\x04",
        "a zip archive, as PyTorch's pickle files (.bin, .pt, .pth) are: convert it to safetensors, or "
        "unpack it"},
       {"\x80\x02", kPickle},
       {"\x80\x03", kPickle},
       {"\x80\x04", kPickle},
       {"\x80\x05", kPickle},
       {"lmgg", kOldGgml},
       {"fmgg", kOldGgml},
       {"tjgg", kOldGgml},
       {"FUGG", "a big-endian GGUF file: convert it to little-endian"},
       {"\x1f\x8b", kCompressed},
       {"\x28\xb5\x2f\xfd", kCompressed},
       {"\xfd\x37zXZ", kCompressed},
       {"\x89HDF", "an HDF5 file: convert it to safetensors"}}};
  for (const auto& [signature, meaning] : kSignatures) {
    if (start.starts_with(signature)) return std::string(meaning);
  }
  if (const std::string text = as_text(start); !text.empty()) return explain_text(text);
  if (start.find_first_not_of("\0"sv) == std::string_view::npos)
    return "only zeros at its start, as an unfinished download has: download it again";
  return "neither safetensors nor GGUF: name a file in one of those formats, or load it as plain bytes";
}

}  // namespace

FileKind sniff(Prefix& file) {
  const std::string_view start = start_of(file);
  if (start.starts_with("GGUF") && (start.size() < 8 || as_text(start).empty())) return FileKind::Gguf;
  if (as_text(start).starts_with('{')) return FileKind::Json;
  return starts_as_safetensors(start) ? FileKind::Safetensors : FileKind::Other;
}

void refuse_impostor(Prefix& file) {
  const std::string_view start = start_of(file);
  if (start.empty()) refuse(ErrorCode::Truncated, "'{}' is empty: download it again", file.name());
  if (start.size() < 8 && (start.size() < 3 || as_text(start).empty() || start == "GGU")) {
    refuse_cut_short(file.name(), start.size(), 8, /*at_least=*/true);
  }
  refuse(ErrorCode::InvalidFormat, "'{}' looks like {}", file.name(), explain(start));
}

}  // namespace weightlift::detail::checkpoint
