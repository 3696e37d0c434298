#include "size.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace weightlift::command {
namespace {

// The bytes in a lower-case unit, or 0 if it isn't one. CLI11 isn't given the number too, since it has no
// fractions, and reads 010 as octal.
uint64_t unit_bytes(std::string_view unit) {
  if (unit.find_first_not_of("kmgtib") != std::string_view::npos) return 0;
  std::string one = fmt::format("1{}", unit);
  const bool is_known = CLI::AsSizeValue(/*kb_is_1000=*/unit.ends_with('b'))(one).empty();
  return is_known ? std::stoull(one) : 0;
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  const auto wrong = [&](const char* why) {
    return Error(ErrorCode::InvalidArgument, fmt::format("'{}' {}", text, why));
  };
  constexpr const char* kNotASize = "is not a size: write it like 4096, 4k, 4KiB or 0x1000";
  constexpr const char* kTooLarge = "overflows 64 bits: give a smaller size";

  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const bool hex = lower.starts_with("0x");

  // 1.5 is read as 15 over 10, so that nothing is rounded.
  uint64_t divisor = 1;
  if (const size_t point = lower.find('.'); !hex && point != std::string::npos) {
    const size_t decimals =
        std::min(lower.find_first_not_of("0123456789", point + 1), lower.size()) - point - 1;
    if (decimals == 0 || decimals > 18 || lower.find_first_not_of("0123456789") != point)
      return wrong(kNotASize);
    for (size_t i = 0; i < decimals; ++i) divisor *= 10;
    lower.erase(point, 1);
  }

  uint64_t number = 0;
  const char* end = lower.data() + lower.size();
  const auto [rest, error] = std::from_chars(lower.data() + (hex ? 2 : 0), end, number, hex ? 16 : 10);
  if (error == std::errc::result_out_of_range) return wrong(kTooLarge);
  std::string_view suffix(rest, static_cast<size_t>(end - rest));
  if (suffix.starts_with(' ')) suffix.remove_prefix(1);
  const uint64_t unit = unit_bytes(suffix);
  if (error != std::errc() || unit == 0 || (divisor > 1 && unit == 1)) return wrong(kNotASize);

  const uint64_t common = std::gcd(unit, divisor);
  if (number % (divisor / common) != 0) return wrong("is not a whole number of bytes: use a smaller unit");
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(number / (divisor / common), unit / common, &bytes)) return wrong(kTooLarge);
  return bytes;
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  double scaled = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; scaled >= 999.95; ++unit) scaled /= 1000;
  return fmt::format("{:.1f} {}B", scaled, std::string_view("kMGTPE")[unit]);
}

std::string format_share(uint64_t part, uint64_t whole) {
  if (part >= whole) return "100%";
  const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return fmt::format("{:.0f}%", part == 0 ? 0 : std::clamp(percent, 1.0, 99.0));
}

}  // namespace weightlift::command
