// The length of a JSON header in 8 bytes, that header, and then the tensors' bytes.

#include <array>

#include <fmt/ranges.h>

#include "checkpoint/formats/format.h"
#include "checkpoint/formats/json.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

constexpr std::array<Dtype, 22> kSafetensorsTypes{{
    {"BF16", 1, 2},    {"F16", 1, 2},     {"I16", 1, 2},     {"U16", 1, 2},         {"F32", 1, 4},
    {"I32", 1, 4},     {"U32", 1, 4},     {"BOOL", 1, 1},    {"U8", 1, 1},          {"I8", 1, 1},
    {"F8_E5M2", 1, 1}, {"F8_E4M3", 1, 1}, {"F8_E8M0", 1, 1}, {"F8_E4M3FNUZ", 1, 1}, {"F8_E5M2FNUZ", 1, 1},
    {"C64", 1, 8},     {"F64", 1, 8},     {"I64", 1, 8},     {"U64", 1, 8},         {"F4", 2, 1},
    {"F6_E2M3", 4, 3}, {"F6_E3M2", 4, 3},
}};

constexpr std::string_view kMetadataKey = "__metadata__";

bool read_numbers(simdjson::simdjson_result<simdjson::dom::element> field, std::vector<uint64_t>& numbers,
                  const Prefix& file) {
  simdjson::dom::array array;
  if (field.get(array) != simdjson::SUCCESS) return false;
  if (array.size() > kMostDimensions) refuse_over_limit(file.name(), "dimensions", kMostDimensions);
  numbers.clear();
  numbers.reserve(array.size());
  for (const simdjson::dom::element element : array) {
    if (element.get(numbers.emplace_back()) != simdjson::SUCCESS) return false;
  }
  return true;
}

// `offsets` is only scratch.
void read_tensor(TensorInfo& tensor, simdjson::dom::element entry, std::vector<uint64_t>& offsets,
                 const Prefix& file) {
  std::string_view dtype_name;
  if (entry["dtype"].get(dtype_name) != simdjson::SUCCESS) refuse_tensor(file, tensor, "has no dtype");
  if (!read_numbers(entry["shape"], tensor.shape, file))
    refuse_tensor(file, tensor, "has no shape of whole numbers");
  if (!read_numbers(entry["data_offsets"], offsets, file) || offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse_tensor(file, tensor, "has no data_offsets with a start and then an end");
  }
  tensor.dtype = dtype_name;
  tensor.offset = offsets[0];
  tensor.bytes = offsets[1] - offsets[0];

  const Dtype* dtype = safetensors_format().find_dtype(dtype_name);
  if (dtype == nullptr) {
    count_elements(file, tensor);
  } else if (const uint64_t expected = count_bytes(file, tensor, *dtype); expected != tensor.bytes) {
    refuse_tensor(file, tensor,
                  fmt::format("has {} bytes, and its shape [{}] of {} needs {}", tensor.bytes,
                              fmt::join(tensor.shape, ", "), dtype_name, expected));
  }
}

// The format allows only strings. Any other value is kept as its JSON.
void read_metadata(Metadata& metadata, simdjson::dom::element entry, const Prefix& file) {
  simdjson::dom::object object;
  if (entry.is_null()) return;
  if (entry.get(object) != simdjson::SUCCESS)
    refuse_damaged(file.name(), "its __metadata__ is not an object");
  for (const auto [key, value] : object) {
    std::string_view text;
    metadata[std::string(key)] = {value.get(text) == simdjson::SUCCESS ? std::string(text)
                                                                       : simdjson::minify(value)};
  }
}

// It has no magic number: only a length that no text could spell, and then an object.
bool starts_as_safetensors(std::string_view start) {
  const uint64_t length = start.size() >= 8 ? little_endian(start.substr(0, 8)) : 0;
  if (length < 2 || (length > UINT32_MAX && has_utf16_mark(start))) return false;
  if (start[7] != 0)  // A damaged length.
    return (start[7] == '\xff' || as_text(start).empty()) && start.substr(8).starts_with("{\"");
  const size_t first = start.find_first_not_of(kJsonSpace, 8);
  return first == std::string_view::npos || start[first] == '{';
}

// As PEFT, diffusers and kohya's scripts name them: q.lora_A.weight, q.lora.up.weight, lora_unet_q.alpha.
bool is_adapters_tensor(std::string_view name) {
  return name.find("lora_") != std::string_view::npos || name.find("lora.") != std::string_view::npos;
}

JsonText header_text(Prefix& file, uint64_t header_bytes) {
  std::string_view text = file.first(header_bytes).substr(8);
  while (text.ends_with('\0')) text.remove_suffix(1);  // Some writers pad with these, not with spaces.
  return {text, file.name(), "its header"};
}

Outline scan_safetensors(Prefix& file) {
  const uint64_t length = little_endian(file.first(8));
  if (length > kMostJsonBytes) refuse_over_limit(file.name(), "bytes for a header", kMostJsonBytes);
  Outline outline{.bytes = 8 + length};
  uint64_t metadata_objects = 0;
  uint64_t metadata_keys = 0;
  bool only_adapts = true;
  scan_object(header_text(file, outline.bytes),
              [&](std::span<const std::string_view> keys, uint64_t members) {
                if (keys.empty()) {
                  outline.tensors = members - metadata_objects;
                } else if (keys.front() == kMetadataKey) {
                  metadata_objects += keys.size() == 1 ? 1 : 0;
                  metadata_keys += keys.size() == 1 ? members : 0;
                } else if (keys.size() == 1) {
                  only_adapts = only_adapts && is_adapters_tensor(keys.front());
                } else if (keys.size() == 2 && members > kMostDimensions &&
                           (keys[1] == "shape" || keys[1] == "data_offsets")) {
                  refuse_over_limit(file.name(), "dimensions", kMostDimensions);
                }
              });
  if (outline.tensors > kMostTensors) refuse_over_limit(file.name(), "tensors", kMostTensors);
  if (metadata_keys > kMostMetadataKeys)
    refuse_over_limit(file.name(), "metadata values with keys", kMostMetadataKeys);
  if (only_adapts && outline.tensors > 0) outline.is_companion = true;
  return outline;
}

Header parse_safetensors(Prefix& file, const Outline& outline) {
  simdjson::dom::parser parser;
  const simdjson::dom::object root = parse_object(parser, header_text(file, outline.bytes));
  Header header{.has_metadata = false};
  header.tensors.reserve(root.size());
  std::vector<uint64_t> offsets;
  for (const auto [name, entry] : root) {
    if (name == kMetadataKey) {
      read_metadata(header.metadata, entry, file);
      header.has_metadata |= !entry.is_null();
    } else {
      header.tensors.emplace_back().name = name;
      read_tensor(header.tensors.back(), entry, offsets, file);
    }
  }
  check_extents(header, file, outline.bytes, 1);
  return header;
}

}  // namespace

const Format& safetensors_format() {
  static constexpr Format kSafetensors{CheckpointFormat::Safetensors, ".safetensors",   kSafetensorsTypes,
                                       starts_as_safetensors,         scan_safetensors, parse_safetensors};
  return kSafetensors;
}

}  // namespace weightlift::detail::checkpoint
