#pragma once

#include <simdjson.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace weightlift::detail::checkpoint {

// Some JSON, and how a message names it: as `what` of `file`.
struct JsonText {
  std::string_view text;
  std::string_view file;
  std::string_view what;
};

// Is told of each object or array as it ends: the keys that lead to it as they are written, with an empty one
// for each array on the way, and how many members it has.
using CountMembers = std::function<void(std::span<const std::string_view> keys, uint64_t members)>;

// Goes through a text that should be one object, and refuses any other with the line and column of the fault.
// It takes no memory, so limits can be checked before simdjson reserves 14 times the text's size.
void scan_object(const JsonText& json, const CountMembers& count);

// The object of a text that has been scanned, valid while `parser` is. Prefix::kSlackBytes of memory must
// follow the text.
simdjson::dom::object parse_object(simdjson::dom::parser& parser, const JsonText& json);

}  // namespace weightlift::detail::checkpoint
