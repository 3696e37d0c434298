#include "metadata.h"

#include <strings.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace {

using weightlift::Error;
using weightlift::ErrorCode;
using weightlift::MetadataType;
using weightlift::MetadataValue;
using Elements = std::vector<MetadataValue>;

// Undoes the widening of a number or a bool.
template <typename T>
T narrow(const MetadataValue& value) {
  if (const auto* number = std::get_if<uint64_t>(&value.value)) return static_cast<T>(*number);
  if (const auto* number = std::get_if<int64_t>(&value.value)) return static_cast<T>(*number);
  if (const auto* number = std::get_if<double>(&value.value)) return static_cast<T>(*number);
  return static_cast<T>(std::get<bool>(value.value));
}

template <typename T>
void set_numbers(gguf_context& context, const char* key, const MetadataValue& value,
                 void (*set_one)(gguf_context*, const char*, T)) {
  const auto* elements = std::get_if<Elements>(&value.value);
  if (elements == nullptr) return set_one(&context, key, narrow<T>(value));
  std::vector<std::conditional_t<std::is_same_v<T, bool>, int8_t, T>> numbers(elements->size());
  std::transform(elements->begin(), elements->end(), numbers.begin(), narrow<T>);
  gguf_set_arr_data(&context, key, static_cast<gguf_type>(value.element_type), numbers.data(),
                    numbers.size());
}

// ggml's setters end a string at its first NUL.
bool set_strings(gguf_context& context, const char* key, const MetadataValue& value) {
  const auto* elements = std::get_if<Elements>(&value.value);
  const auto whole = [](const MetadataValue& text) {
    return std::get<std::string>(text.value).find('\0') == std::string::npos;
  };
  if (elements == nullptr) {
    gguf_set_val_str(&context, key, std::get<std::string>(value.value).c_str());
    return whole(value);
  }
  std::vector<const char*> texts;
  texts.reserve(elements->size());
  for (const MetadataValue& element : *elements)
    texts.push_back(std::get<std::string>(element.value).c_str());
  gguf_set_arr_str(&context, key, texts.data(), texts.size());
  return std::all_of(elements->begin(), elements->end(), whole);
}

// False if ggml can't hold it.
bool set_value(gguf_context& context, const char* key, const MetadataValue& value) {
  const auto numbers = [&](auto set_one) {
    set_numbers(context, key, value, set_one);
    return true;
  };
  switch (value.type == MetadataType::Array ? value.element_type : value.type) {
    case MetadataType::U8:
      return numbers(gguf_set_val_u8);
    case MetadataType::I8:
      return numbers(gguf_set_val_i8);
    case MetadataType::U16:
      return numbers(gguf_set_val_u16);
    case MetadataType::I16:
      return numbers(gguf_set_val_i16);
    case MetadataType::U32:
      return numbers(gguf_set_val_u32);
    case MetadataType::I32:
      return numbers(gguf_set_val_i32);
    case MetadataType::U64:
      return numbers(gguf_set_val_u64);
    case MetadataType::I64:
      return numbers(gguf_set_val_i64);
    case MetadataType::F32:
      return numbers(gguf_set_val_f32);
    case MetadataType::F64:
      return numbers(gguf_set_val_f64);
    case MetadataType::Bool:
      return numbers(gguf_set_val_bool);
    case MetadataType::String:
      return set_strings(context, key, value);
    case MetadataType::Array:
      break;
  }
  return false;
}

}  // namespace

weightlift::Result<void> add_tensor(gguf_context& context, const std::string& name,
                                    const weightlift::TensorInfo& tensor) {
  ggml_tensor described{};
  int type = 0;
  while (type < GGML_TYPE_COUNT &&
         strcasecmp(ggml_type_name(static_cast<ggml_type>(type)), tensor.dtype.c_str()) != 0)
    ++type;
  if (type == GGML_TYPE_COUNT || name.size() >= GGML_MAX_NAME || name.find('\0') != std::string::npos ||
      tensor.shape.size() > GGML_MAX_DIMS)
    return Error(ErrorCode::Unsupported,
                 "this ggml can't hold the type, name or shape of the tensor " + name);

  // Only the type is ever read back, but ggml checks that the rest is consistent.
  described.type = static_cast<ggml_type>(type);
  std::fill_n(described.ne, GGML_MAX_DIMS, 1);
  std::transform(tensor.shape.rbegin(), tensor.shape.rend(), described.ne,
                 [](uint64_t size) { return static_cast<int64_t>(size); });
  described.nb[0] = ggml_type_size(described.type);
  described.nb[1] = ggml_row_size(described.type, described.ne[0]);
  for (int i = 2; i < GGML_MAX_DIMS; ++i)
    described.nb[i] = described.nb[i - 1] * static_cast<size_t>(described.ne[i - 1]);
  ggml_set_name(&described, name.c_str());
  gguf_add_tensor(&context, &described);
  return {};
}

weightlift::Result<gguf_context_ptr> to_gguf_context(const weightlift::Checkpoint& checkpoint) {
  gguf_context_ptr context(gguf_init_empty());
  for (const auto& [key, value] : checkpoint.metadata()) {
    if (key.empty() || !set_value(*context, key.c_str(), value))
      return Error(ErrorCode::Unsupported, "ggml can't be given the key '" + key + "': use the stock loader");
  }
  for (const weightlift::TensorInfo& tensor : checkpoint.tensors()) {
    if (auto added = add_tensor(*context, tensor.name, tensor); !added) return added.error();
  }
  return context;
}
