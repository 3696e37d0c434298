#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weightlift::detail {

// The 64 digits of a SHA-256 digest, in lower case. `text` has them in either case, with or without "sha256:"
// before them. Empty if it doesn't.
inline std::optional<std::string> sha256_digits(std::string_view text) {
  std::string digits(text);
  for (char& digit : digits)
    digit = digit >= 'A' && digit <= 'Z' ? static_cast<char>(digit - 'A' + 'a') : digit;
  if (digits.starts_with("sha256:")) digits.erase(0, 7);
  if (digits.size() != 64 || digits.find_first_not_of("0123456789abcdef") != std::string::npos)
    return std::nullopt;
  return digits;
}

}  // namespace weightlift::detail
