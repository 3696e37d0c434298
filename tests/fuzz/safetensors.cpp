#include "checks.h"

// As it is, and then as a header with the right length and some data, which a fuzzer would seldom keep in
// step.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace weightlift::detail::checkpoint;
  check_header(as_string(data, size));
  std::string framed;
  for (unsigned shift = 0; shift < 64; shift += 8) framed += static_cast<char>(uint64_t{size} >> shift);
  check_header(framed + as_string(data, size) + std::string(256, 'x'));
  return 0;
}
