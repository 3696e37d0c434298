// "GGUF", a version, two counts, the metadata, the tensors' descriptions, padding, and then their bytes.

#include <algorithm>
#include <array>
#include <bit>

#include "checkpoint/formats/format.h"
#include "checkpoint/formats/room.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

constexpr std::array<Dtype, 35> kGgmlTypes{{
    {"F32", 1, 4, 0},         {"F16", 1, 2, 1},         {"Q4_0", 32, 18, 2},      {"Q4_1", 32, 20, 3},
    {"Q5_0", 32, 22, 6},      {"Q5_1", 32, 24, 7},      {"Q8_0", 32, 34, 8},      {"Q8_1", 32, 36, 9},
    {"Q2_K", 256, 84, 10},    {"Q3_K", 256, 110, 11},   {"Q4_K", 256, 144, 12},   {"Q5_K", 256, 176, 13},
    {"Q6_K", 256, 210, 14},   {"Q8_K", 256, 292, 15},   {"IQ2_XXS", 256, 66, 16}, {"IQ2_XS", 256, 74, 17},
    {"IQ3_XXS", 256, 98, 18}, {"IQ1_S", 256, 50, 19},   {"IQ4_NL", 32, 18, 20},   {"IQ3_S", 256, 110, 21},
    {"IQ2_S", 256, 82, 22},   {"IQ4_XS", 256, 136, 23}, {"I8", 1, 1, 24},         {"I16", 1, 2, 25},
    {"I32", 1, 4, 26},        {"I64", 1, 8, 27},        {"F64", 1, 8, 28},        {"IQ1_M", 256, 56, 29},
    {"BF16", 1, 2, 30},       {"TQ1_0", 256, 54, 34},   {"TQ2_0", 256, 66, 35},   {"MXFP4", 32, 17, 39},
    {"NVFP4", 64, 36, 40},    {"Q1_0", 128, 18, 41},    {"Q2_0", 64, 18, 42},
}};

// By MetadataType. A string or an array has no size of its own.
constexpr std::array<uint8_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

class GgufReader {
 public:
  explicit GgufReader(Prefix& file) : file_(file) {}

  uint64_t position() const { return position_; }

  std::string_view take(uint64_t size) {
    if (size > kMostGgufHeaderBytes - position_)
      refuse_over_limit(file_.name(), "bytes for a header", kMostGgufHeaderBytes);
    position_ += size;
    return file_.first(position_).substr(static_cast<size_t>(position_ - size));
  }

  template <typename T>
  T number() {
    return static_cast<T>(little_endian(take(sizeof(T))));
  }

  // Valid until the next call.
  std::string_view string() { return take(number<uint64_t>()); }

  MetadataType type() {
    const auto type = number<uint32_t>();
    if (type < kValueBytes.size()) return static_cast<MetadataType>(type);
    refuse_damaged(file_.name(),
                   fmt::format("its metadata has the unknown type {} before offset {}", type, position_));
  }

  // Passes over `count` values, and counts them against the limits.
  void skip(MetadataType of, uint64_t count, uint64_t depth) {  // NOLINT(misc-no-recursion): to kMostNesting.
    if (count > values_left_) refuse_over_limit(file_.name(), "metadata values", kMostMetadataValues);
    values_left_ -= count;
    take(count * kValueBytes[static_cast<size_t>(of)]);
    for (; of == MetadataType::String && count > 0; --count) string();
    for (; of == MetadataType::Array && count > 0; --count) {
      if (depth == kMostNesting) refuse_over_limit(file_.name(), "levels of nesting", kMostNesting);
      const MetadataType element_type = type();
      skip(element_type, number<uint64_t>(), depth + 1);
    }
  }

  // It trusts an array's count, so call it only for one that skip() has passed.
  MetadataValue value(MetadataType type) {  // NOLINT(misc-no-recursion)
    switch (type) {
      case MetadataType::U8:
        return {uint64_t{number<uint8_t>()}, type};
      case MetadataType::U16:
        return {uint64_t{number<uint16_t>()}, type};
      case MetadataType::U32:
        return {uint64_t{number<uint32_t>()}, type};
      case MetadataType::U64:
        return {number<uint64_t>(), type};
      case MetadataType::I8:
        return {int64_t{number<int8_t>()}, type};
      case MetadataType::I16:
        return {int64_t{number<int16_t>()}, type};
      case MetadataType::I32:
        return {int64_t{number<int32_t>()}, type};
      case MetadataType::I64:
        return {number<int64_t>(), type};
      case MetadataType::F32:
        return {double{std::bit_cast<float>(number<uint32_t>())}, type};
      case MetadataType::F64:
        return {std::bit_cast<double>(number<uint64_t>()), type};
      case MetadataType::Bool:
        return {number<uint8_t>() != 0, type};
      case MetadataType::String:
        return {std::string(string()), type};
      case MetadataType::Array:
        break;
    }
    return array();
  }

 private:
  MetadataValue array() {  // NOLINT(misc-no-recursion)
    const MetadataType element_type = type();
    const auto count = static_cast<size_t>(number<uint64_t>());
    std::vector<MetadataValue> values;
    values.reserve(count);
    while (values.size() < count) values.push_back(value(element_type));
    return {std::move(values), MetadataType::Array, element_type};
  }

  Prefix& file_;
  uint64_t position_ = 0;
  uint64_t values_left_ = kMostMetadataValues;
};

void check_version(uint32_t version, const Prefix& file) {
  if (version == 2 || version == 3) return;
  if (version != 0 && (version & 0xffffU) == 0) {
    refuse(ErrorCode::InvalidFormat, "'{}' is a big-endian GGUF file: convert it to little-endian",
           file.name());
  }
  refuse(ErrorCode::InvalidFormat, "'{}' is GGUF version {}, and only 2 and 3 can be read: {}", file.name(),
         version, version < 2 ? "convert the model again" : "use a newer weightlift, or download it again");
}

uint64_t data_alignment(const Metadata& metadata, const Prefix& file) {
  const auto found = metadata.find("general.alignment");
  if (found == metadata.end()) return 32;
  const uint64_t* alignment = std::get_if<uint64_t>(&found->second.value);
  if (alignment == nullptr || !std::has_single_bit(*alignment) || *alignment > UINT32_MAX) {
    refuse_damaged(file.name(), "its general.alignment is not a 32-bit power of two");
  }
  return *alignment;
}

// A number from the split.* metadata, which some writers store as signed and some as unsigned.
std::optional<uint64_t> whole_number(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::nullopt;
  if (const auto* number = std::get_if<uint64_t>(&found->second.value)) return *number;
  if (const auto* number = std::get_if<int64_t>(&found->second.value); number != nullptr && *number >= 0)
    return *number;
  return std::nullopt;
}

bool has_text(const Metadata& metadata, std::string_view key, std::string_view text) {
  const auto found = metadata.find(key);
  const std::string* value =
      found != metadata.end() ? std::get_if<std::string>(&found->second.value) : nullptr;
  return value != nullptr && *value == text;
}

// The keys that say what a file is.
constexpr std::array<std::string_view, 5> kOutlineKeys{"general.architecture", "general.type", "split.no",
                                                       "split.count", "split.tensors.count"};

void describe_role(Outline& outline, const Metadata& keys) {
  const bool describes_model = keys.contains("general.architecture");
  Split& split =
      outline.split.emplace(Split{whole_number(keys, "split.no").value_or(0),
                                  std::max<uint64_t>(whole_number(keys, "split.count").value_or(1), 1),
                                  whole_number(keys, "split.tensors.count")});
  split.holds_whole_model =
      outline.tensors > 0 && split.tensors == outline.tensors && (split.number == 0 || describes_model);
  if (has_text(keys, "general.architecture", "clip") || has_text(keys, "general.type", "adapter") ||
      has_text(keys, "general.type", "mmproj") || has_text(keys, "general.type", "imatrix")) {
    outline.is_companion = true;
  } else if (has_text(keys, "general.type", "model")) {
    outline.is_companion = false;
  }
}

bool starts_as_gguf(std::string_view start) {
  return start.starts_with("GGUF") && (start.size() < 8 || as_text(start).empty());
}

Outline scan_gguf(Prefix& file) {
  GgufReader reader(file);
  reader.take(4);
  check_version(reader.number<uint32_t>(), file);
  Outline outline{.tensors = reader.number<uint64_t>()};
  const auto key_count = reader.number<uint64_t>();
  if (outline.tensors > kMostTensors) refuse_over_limit(file.name(), "tensors", kMostTensors);
  if (key_count > kMostMetadataKeys)
    refuse_over_limit(file.name(), "metadata values with keys", kMostMetadataKeys);

  Metadata keys;
  for (uint64_t left = key_count; left > 0; --left) {
    const auto* key = std::find(kOutlineKeys.begin(), kOutlineKeys.end(), reader.string());
    const MetadataType type = reader.type();
    if (key != kOutlineKeys.end() && type != MetadataType::Array) {
      keys[std::string(*key)] = reader.value(type);
    } else {
      reader.skip(type, 1, 0);
    }
  }
  for (uint64_t left = outline.tensors; left > 0; --left) {
    reader.string();
    const auto dimensions = reader.number<uint32_t>();
    if (dimensions > kMostDimensions) refuse_over_limit(file.name(), "dimensions", kMostDimensions);
    reader.take(dimensions * sizeof(uint64_t) + sizeof(uint32_t) + sizeof(uint64_t));
  }
  outline.bytes = reader.position();
  describe_role(outline, keys);
  return outline;
}

StatedType read_gguf_tensor(TensorInfo& tensor, GgufReader& reader) {
  tensor.name = reader.string();
  tensor.shape.resize(reader.number<uint32_t>());
  for (size_t i = tensor.shape.size(); i-- > 0;) tensor.shape[i] = reader.number<uint64_t>();
  const auto number = reader.number<uint32_t>();
  tensor.offset = reader.number<uint64_t>();
  const auto* dtype = std::find_if(kGgmlTypes.begin(), kGgmlTypes.end(),
                                   [&](const Dtype& each) { return each.number == number; });
  return {number, dtype != kGgmlTypes.end() ? dtype : nullptr};
}

Header parse_gguf(Prefix& file, const Outline& outline) {
  GgufReader reader(file);
  reader.take(16);  // Up to the number of keys.
  Header header;
  for (auto left = reader.number<uint64_t>(); left > 0; --left) {
    const auto [entry, is_new] = header.metadata.try_emplace(std::string(reader.string()));
    if (!is_new) refuse_damaged(file.name(), fmt::format("it has the key {} twice", quote(entry->first)));
    entry->second = reader.value(reader.type());
  }
  header.tensors.resize(static_cast<size_t>(outline.tensors));
  std::vector<StatedType> types;
  types.reserve(header.tensors.size());
  for (TensorInfo& tensor : header.tensors) types.push_back(read_gguf_tensor(tensor, reader));

  const uint64_t alignment = data_alignment(header.metadata, file);
  const uint64_t data_start = (outline.bytes + alignment - 1) / alignment * alignment;
  size_tensors(header, types, file, data_start, alignment);
  check_extents(header, file, data_start, alignment);
  return header;
}

}  // namespace

const Format& gguf_format() {
  static constexpr Format kGguf{CheckpointFormat::Gguf, ".gguf",   kGgmlTypes,
                                starts_as_gguf,         scan_gguf, parse_gguf};
  return kGguf;
}

}  // namespace weightlift::detail::checkpoint
