#include "text.h"

#include <array>
#include <bit>
#include <system_error>

#include <fmt/format.h>

namespace weightlift::command {
namespace {

// The length of the character at the start of `text` if it is well formed and harmless, else 0.
size_t harmless_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte & 0x3fU);
  }
  constexpr std::array<char32_t, 3> kLowest{0xa0, 0x800, 0x10000};  // Below: C1 controls and overlong forms.
  const bool invalid = code < kLowest[length - 2] || code > 0x10ffff || code == 0xfffe || code == 0xffff ||
                       (code >= 0xd800 && code <= 0xdfff);
  const bool rearranges = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return invalid || rearranges ? 0 : length;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    if (length > 0) {
      safe += text.substr(0, length);
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return safe;
}

std::string errno_text(int error) { return std::generic_category().message(error); }

}  // namespace weightlift::command
