#include "text.h"

#include <utf8.h>

#include <system_error>

#include <fmt/format.h>

namespace weightlift::command {
namespace {

bool is_harmless(char32_t code) {
  const bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool rearranges = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !controls && !rearranges && code != 0xfffe && code != 0xffff;
}

std::string escape(std::string_view text, bool (*keeps)(char32_t)) {
  std::string safe;
  const auto escape_bytes = [&](const char* begin, const char* end) {
    for (; begin != end; ++begin) safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(*begin));
  };
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    const char* const invalid = utf8::find_invalid(next, end);
    while (next != invalid) {
      const char* const character = next;
      keeps(utf8::next(next, invalid)) ? void(safe.append(character, next)) : escape_bytes(character, next);
    }
    if (invalid != end) escape_bytes(invalid, ++next);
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
