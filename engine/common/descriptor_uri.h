#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace weightlift::detail {

inline constexpr std::string_view kDescriptorUriPrefix = "fd:///";

// The N of "fd:///N", which may have a minus sign or leading zeros. Empty for any other text.
inline std::optional<int> number_in_descriptor_uri(std::string_view uri) {
  if (!uri.starts_with(kDescriptorUriPrefix)) return std::nullopt;
  const std::string_view digits = uri.substr(kDescriptorUriPrefix.size());
  int fd = -1;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), fd);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(fd) : std::nullopt;
}

}  // namespace weightlift::detail
