#include "checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace weightlift::detail::checkpoint;
  check_header("GGUF" + as_string(data, size));
  return 0;
}
