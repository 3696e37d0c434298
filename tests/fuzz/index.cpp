#include "checkpoint/locate/index.h"

#include "checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using weightlift::detail::result_of;
  using namespace weightlift::detail::checkpoint;
  Prefix file("fuzzed", as_string(data, size));
  const auto index = result_of([&] { return parse_index(file).value_or(Index()); });
  require(index || index.error().code() == weightlift::ErrorCode::InvalidFormat);
  for (const auto& [path, names] : index ? *index : Index()) {
    require(!path.empty() && path[0] != '/' && ("/" + path + "/").find("/../") == std::string::npos &&
            !names.empty());
  }
  return 0;
}
