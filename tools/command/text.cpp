#include "text.h"

#include <array>
#include <bit>
#include <system_error>

#include <fmt/format.h>

namespace weightlift::command {
namespace {

struct Character {
  size_t length = 0;  // 0 if it isn't well formed.
  char32_t code = 0;
};

Character first_character(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return {1, first};
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return {};
  char32_t code = first & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xc0U) != 0x80) return {};
    code = code << 6U | (byte & 0x3fU);
  }
  constexpr std::array<char32_t, 3> kLowest{0x80, 0x800, 0x10000};  // Below are overlong forms.
  if (code < kLowest[length - 2] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
  return {length, code};
}

bool is_harmless(char32_t code) {
  const bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool rearranges = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !controls && !rearranges && code != 0xfffe && code != 0xffff;
}

std::string escape(std::string_view text, bool (*keeps)(char32_t)) {
  std::string safe;
  while (!text.empty()) {
    const auto [length, code] = first_character(text);
    const bool kept = length > 0 && keeps(code);
    if (kept) {
      safe += text.substr(0, length);
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(kept ? length : 1);
  }
  return safe;
}

}  // namespace

std::string printable(std::string_view text) { return escape(text, is_harmless); }

std::string as_utf8(std::string_view text) {
  return escape(text, [](char32_t) { return true; });
}

std::string counted(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string errno_text(int error) { return std::generic_category().message(error); }

}  // namespace weightlift::command
