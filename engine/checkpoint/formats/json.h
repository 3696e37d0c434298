#pragma once

#include <simdjson.h>

#include <string_view>

namespace weightlift::detail::checkpoint {

// The object that `text` holds, valid while `parser` is. Refuses anything else, as `what` of `file`.
simdjson::dom::object parse_object(simdjson::dom::parser& parser, std::string_view text,
                                   std::string_view file, std::string_view what);

}  // namespace weightlift::detail::checkpoint
