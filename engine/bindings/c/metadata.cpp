#include <utility>
#include <variant>

#include "checkpoint_handle.h"

namespace weightlift::c {
namespace {

using Elements = std::vector<MetadataValue>;

// A weightlift_metadata_value is a MetadataValue under another name.
const weightlift_metadata_value* as_c_value(const MetadataValue& value) {
  return reinterpret_cast<const weightlift_metadata_value*>(&value);
}

const MetadataValue& value_of(const weightlift_metadata_value* value) {
  return given(reinterpret_cast<const MetadataValue*>(value), "value");
}

const Elements* elements_of(const weightlift_metadata_value* array) {
  return array != nullptr ? std::get_if<Elements>(&reinterpret_cast<const MetadataValue*>(array)->value)
                          : nullptr;
}

template <typename T>
const T& value_as(const weightlift_metadata_value* value, const char* kind) {
  const T* held = std::get_if<T>(&value_of(value).value);
  if (held == nullptr)
    reject(FMT_COMPILE("the value is no {}: ask weightlift_metadata_type what it is"), kind);
  return *held;
}

template <typename Integer>
Integer integer_of(const weightlift_metadata_value* value) {
  const auto narrow = [](auto number) {
    if (!std::in_range<Integer>(number)) {
      throw Failure(detail::make_error(ErrorCode::OutOfRange, 0,
                                       FMT_COMPILE("the value is {}: ask for it with the other signedness"),
                                       number));
    }
    return static_cast<Integer>(number);
  };
  if (const auto* flag = std::get_if<bool>(&value_of(value).value)) return *flag ? 1 : 0;
  if (const auto* number = std::get_if<int64_t>(&value_of(value).value)) return narrow(*number);
  return narrow(value_as<uint64_t>(value, "integer"));
}

}  // namespace

}  // namespace weightlift::c

using namespace weightlift;
using namespace weightlift::c;

const char* weightlift_checkpoint_metadata_key(const weightlift_checkpoint* checkpoint, size_t index) {
  return is_valid(checkpoint) && index < checkpoint->metadata_keys.size() ? checkpoint->metadata_keys[index]
                                                                          : nullptr;
}

const weightlift_metadata_value* weightlift_checkpoint_metadata(const weightlift_checkpoint* checkpoint,
                                                                const char* key) {
  if (!is_valid(checkpoint) || key == nullptr) return nullptr;
  const Metadata& metadata = checkpoint->checkpoint.metadata();
  const auto found = metadata.find(key);
  return found != metadata.end() ? as_c_value(found->second) : nullptr;
}

const weightlift_metadata_value* weightlift_metadata_element(const weightlift_metadata_value* array,
                                                             size_t index) {
  const Elements* elements = elements_of(array);
  return elements != nullptr && index < elements->size() ? as_c_value((*elements)[index]) : nullptr;
}

size_t weightlift_metadata_element_count(const weightlift_metadata_value* array) {
  const Elements* elements = elements_of(array);
  return elements != nullptr ? elements->size() : 0;
}

weightlift_error* weightlift_metadata_type(const weightlift_metadata_value* value, int32_t* type) {
  return guard([&] { given(type, "type") = static_cast<int32_t>(value_of(value).type); });
}

weightlift_error* weightlift_metadata_element_type(const weightlift_metadata_value* array, int32_t* type) {
  return guard([&] {
    value_as<Elements>(array, "array");
    given(type, "type") = static_cast<int32_t>(value_of(array).element_type);
  });
}

weightlift_error* weightlift_metadata_string(const weightlift_metadata_value* value, const char** text,
                                             size_t* size) {
  clear(text);
  return guard([&] {
    const auto& string = value_as<std::string>(value, "string");
    given(text, "text") = string.c_str();
    if (size != nullptr) *size = string.size();
  });
}

weightlift_error* weightlift_metadata_int64(const weightlift_metadata_value* value, int64_t* number) {
  return guard([&] { given(number, "number") = integer_of<int64_t>(value); });
}

weightlift_error* weightlift_metadata_uint64(const weightlift_metadata_value* value, uint64_t* number) {
  return guard([&] { given(number, "number") = integer_of<uint64_t>(value); });
}

weightlift_error* weightlift_metadata_double(const weightlift_metadata_value* value, double* number) {
  return guard([&] { given(number, "number") = value_as<double>(value, "floating-point number"); });
}
