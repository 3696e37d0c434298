#include "checkpoint/formats/json.h"

#include <new>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

simdjson::dom::object parse_object(simdjson::dom::parser& parser, std::string_view text,
                                   std::string_view file, std::string_view what) {
  simdjson::dom::object object;
  simdjson::error_code error = parser.allocate(text.size(), kMostNesting + 1);
  if (error == simdjson::SUCCESS) error = parser.parse(text.data(), text.size()).get(object);
  if (error == simdjson::SUCCESS) return object;
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error == simdjson::DEPTH_ERROR) refuse_over_limit(file, "levels of nesting", kMostNesting);
  refuse_damaged(file, fmt::format("{} {}", what,
                                   error == simdjson::UTF8_ERROR ? "is not UTF-8"
                                   : error == simdjson::NUMBER_ERROR
                                       ? "has a number that is malformed or overflows 64 bits"
                                       : "is not a complete JSON object"));
}

}  // namespace weightlift::detail::checkpoint
