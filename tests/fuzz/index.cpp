#include "checkpoint/locate/index.h"

#include <simdjson.h>

#include "checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using weightlift::detail::result_of;
  using namespace weightlift::detail::checkpoint;
  Prefix file("fuzzed", as_string(data, size));
  const auto index = result_of([&] { return parse_index(file).value_or(Index()); });
  require(index || index.error().code() == weightlift::ErrorCode::InvalidFormat);
  // The scanner must take whatever the parser does, or a sound index would be refused.
  constexpr std::string_view kSyntaxFault = "'fuzzed' is damaged, because its text is not a complete JSON";
  simdjson::dom::parser parser;
  if (!index && std::string_view(index.error().message()).starts_with(kSyntaxFault))
    require(!parser.parse(data, size).is_object());
  for (const auto& [path, names] : index ? *index : Index()) {
    require(!path.empty() && path[0] != '/' && ("/" + path + "/").find("/../") == std::string::npos &&
            !names.empty());
  }
  return 0;
}
