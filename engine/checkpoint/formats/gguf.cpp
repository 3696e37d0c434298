// "GGUF", a version, two counts, the metadata, the tensors' descriptions, padding, and then their bytes.

#include <algorithm>
#include <bit>

#include "checkpoint/formats/format.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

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

  std::string string() { return std::string(take(number<uint64_t>())); }

  // Counts `count` more metadata values against the limit, before memory is taken for them.
  void allow_values(uint64_t count) {
    if (count > values_left_) refuse_over_limit(file_.name(), "metadata values", kMostMetadataValues);
    values_left_ -= count;
  }

  MetadataValue value(MetadataType type, uint64_t depth) {  // NOLINT(misc-no-recursion): to kMostNesting.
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
        return {string(), type};
      case MetadataType::Array:
        return array(depth + 1);
    }
    refuse_damaged(file_.name(), fmt::format("its metadata has the unknown type {} before offset {}",
                                             static_cast<uint32_t>(type), position_));
  }

 private:
  MetadataValue array(uint64_t depth) {  // NOLINT(misc-no-recursion)
    if (depth > kMostNesting) refuse_over_limit(file_.name(), "levels of nesting", kMostNesting);
    const auto type = number<MetadataType>();
    const auto count = number<uint64_t>();
    allow_values(count);
    // value() refuses the unknown type, even in an empty array.
    if (type > MetadataType::F64) return value(type, depth);
    std::vector<MetadataValue> values;
    while (values.size() < count) values.push_back(value(type, depth));
    return {std::move(values), MetadataType::Array, type};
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

// Returns whether it has elements of a type that we don't know, and so has no size yet.
bool read_gguf_tensor(TensorInfo& tensor, GgufReader& reader, const Prefix& file) {
  tensor.name = reader.string();
  const auto dimensions = reader.number<uint32_t>();
  if (dimensions > kMostDimensions) refuse_over_limit(file.name(), "dimensions", kMostDimensions);
  tensor.shape.resize(dimensions);
  for (size_t i = dimensions; i-- > 0;) tensor.shape[i] = reader.number<uint64_t>();
  const auto type = reader.number<uint32_t>();
  tensor.offset = reader.number<uint64_t>();

  const Dtype* dtype = find_ggml_type(type);
  if (dtype == nullptr) {
    tensor.dtype = fmt::format("TYPE_{}", type);
    return count_elements(file, tensor) > 0;
  }
  tensor.dtype = dtype->name;
  if ((dimensions > 0 ? tensor.shape.back() : 1) % dtype->block_elements != 0) {
    refuse_tensor(
        file, tensor,
        fmt::format("has rows that aren't whole {} blocks of {}", dtype->name, dtype->block_elements));
  }
  tensor.bytes = count_bytes(file, tensor, *dtype);
  return false;
}

// A tensor of an unknown type runs to the next tensor, or to the end of the file. Whether the last one is
// whole can only be estimated: it needs at least one bit for each element, and as many bits as other tensors
// of its type have.
void size_by_offsets(Header& header, const std::vector<size_t>& unsized, uint64_t data_start,
                     uint64_t alignment, const Prefix& file) {
  std::vector<uint64_t> starts;
  starts.reserve(header.tensors.size());
  for (const TensorInfo& tensor : header.tensors) starts.push_back(tensor.offset);
  std::sort(starts.begin(), starts.end());
  std::map<std::string_view, double> least_bytes_per_element;
  std::vector<TensorInfo*> at_the_end;
  for (const size_t index : unsized) {
    TensorInfo& tensor = header.tensors[index];
    const auto next = std::upper_bound(starts.begin(), starts.end(), tensor.offset);
    if (next == starts.end()) {
      at_the_end.push_back(&tensor);
      continue;
    }
    tensor.bytes = *next - tensor.offset;
    const double least = static_cast<double>(tensor.bytes - std::min(tensor.bytes, alignment)) /
                         static_cast<double>(count_elements(file, tensor));
    double& of_type = least_bytes_per_element.try_emplace(tensor.dtype, least).first->second;
    of_type = std::max(of_type, least);
  }
  for (TensorInfo* tensor : at_the_end) {
    const double least = std::max(least_bytes_per_element[tensor->dtype], 1.0 / 8) *
                         static_cast<double>(count_elements(file, *tensor));
    const uint64_t bytes = static_cast<uint64_t>(std::clamp(least, 1.0, 0x1p62));
    const uint64_t needed = data_start + std::min<uint64_t>(tensor->offset, uint64_t{1} << 62U) + bytes;
    if (needed > file.file_size()) refuse_cut_short(file.name(), file.file_size(), needed, /*at_least=*/true);
    tensor->bytes = file.file_size() - data_start - tensor->offset;
  }
  header.warnings.push_back(
      fmt::format("'{}' has tensors of a type that is unknown here, such as {}: their sizes come from the "
                  "offsets, and include any padding{}.",
                  file.name(), header.tensors[unsized.front()].dtype,
                  at_the_end.empty() ? "" : ", so a few bytes missing at the end would not show"));
}

// Forks of ggml have given a type's number to blocks of another size. Then the tensor would be cut short in
// silence.
void check_block_sizes(const Header& header, uint64_t alignment, const Prefix& file) {
  for (size_t i = 1; i < header.tensors.size(); ++i) {
    const TensorInfo& tensor = header.tensors[i - 1];
    const uint64_t room = header.tensors[i].offset - tensor.offset;
    if (tensor.bytes == 0 || room < tensor.bytes + alignment) continue;
    const Dtype* dtype = find_dtype(CheckpointFormat::Gguf, tensor.dtype);
    if (dtype != nullptr && dtype->block_elements > 1) {
      refuse_tensor(
          file, tensor,
          fmt::format("takes up {} bytes, and its shape of {} needs {}", room, tensor.dtype, tensor.bytes));
    }
  }
}

}  // namespace

bool starts_as_gguf(std::string_view start) {
  return start.starts_with("GGUF") && (start.size() < 8 || as_text(start).empty());
}

Header parse_gguf(Prefix& file) {
  GgufReader reader(file);
  reader.take(4);
  check_version(reader.number<uint32_t>(), file);
  const auto tensor_count = reader.number<uint64_t>();
  const auto key_count = reader.number<uint64_t>();
  if (tensor_count > kMostTensors) refuse_over_limit(file.name(), "tensors", kMostTensors);
  reader.allow_values(key_count);

  Header header{.format = CheckpointFormat::Gguf};
  while (header.metadata.size() < key_count) {
    const auto [entry, is_new] = header.metadata.try_emplace(reader.string());
    if (!is_new) refuse_damaged(file.name(), fmt::format("it has the key {} twice", quote(entry->first)));
    entry->second = reader.value(reader.number<MetadataType>(), 0);
  }
  std::vector<size_t> unsized;
  for (size_t index = 0; index < tensor_count; ++index) {
    if (read_gguf_tensor(header.tensors.emplace_back(), reader, file)) unsized.push_back(index);
  }
  const uint64_t alignment = data_alignment(header.metadata, file);
  const uint64_t data_start = (reader.position() + alignment - 1) / alignment * alignment;
  if (!unsized.empty()) size_by_offsets(header, unsized, data_start, alignment, file);
  check_extents(header, file, data_start, alignment);
  check_block_sizes(header, alignment, file);
  return header;
}

}  // namespace weightlift::detail::checkpoint
