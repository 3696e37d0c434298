#include "checkpoint/formats/impostor.h"

#include <algorithm>
#include <array>

#include "checkpoint/formats/prefix.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

constexpr const char* kRemedy = "download the real file";

std::string explain_text(std::string_view text) {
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

// A zip archive starts with the name of its first member: the length is at offset 26, and the name at 30.
bool starts_as_npz(std::string_view start) {
  return start.starts_with("PK\x03\x04") && start.size() >= 30 &&
         start.substr(30, static_cast<size_t>(little_endian(start.substr(26, 2)))).ends_with(".npy");
}

// ONNX has no magic number. It is a protocol buffer whose field 1 is a small version, and the next is one of
// the fields 2 to 8.
bool starts_as_onnx(std::string_view start) {
  return start.size() >= 3 && start[0] == '\x08' && start[1] >= 1 && start[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(start[2]) != std::string_view::npos;
}

std::string explain(std::string_view start) {
  if (starts_as_npz(start)) return "a NumPy archive (.npz): convert it to safetensors";
  if (starts_as_onnx(start))
    return "an ONNX model: convert its weights to safetensors, or load it as plain bytes";
  constexpr std::string_view kPickle =
      "a PyTorch pickle (.bin, .pt or .pth), which has no table of tensors to read: convert it to "
      "safetensors";
  constexpr std::string_view kOldGgml = "a GGML file from before GGUF: convert it to GGUF";
  constexpr std::string_view kCompressed = "a compressed file: unpack it first";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kSignatures{
      {{"PK\x03\x04",
        "a zip archive, as PyTorch's pickle files (.bin, .pt, .pth) are: convert it to safetensors, unpack "
        "it, "
        "or give its path to Python's weightlift.torch.load_file"},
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
       {"\x93NUMPY", "a NumPy array (.npy): convert it to safetensors, or load it as plain bytes"},
       {"\x89HDF", "an HDF5 file: convert it to safetensors"}}};
  for (const auto& [signature, meaning] : kSignatures) {
    if (start.starts_with(signature)) return std::string(meaning);
  }
  if (has_utf16_mark(start)) return fmt::format("UTF-16 text, not a model: {}", kRemedy);
  if (const std::string_view text = as_text(start); !text.empty()) return explain_text(text);
  if (is_all_zeros(start)) return "only zeros at its start, as an unfinished download has: download it again";
  return "neither safetensors nor GGUF: name a file in one of those formats, or load it as plain bytes";
}

}  // namespace

void refuse_impostor(std::string_view file, std::string_view start) {
  if (start.empty()) refuse(ErrorCode::Truncated, "'{}' is empty: download it again", file);
  if (start.size() < 8 && (start.size() < 3 || as_text(start).empty() || start == "GGU")) {
    refuse_cut_short(file, start.size(), 8, /*at_least=*/true);
  }
  refuse(ErrorCode::InvalidFormat, "'{}' looks like {}", file, explain(start));
}

}  // namespace weightlift::detail::checkpoint
