#pragma once

// Tells text from a model by a file's first bytes, `start`. A failed download leaves text under a model's
// name.

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace weightlift::detail {

// How many bytes are enough to tell.
inline constexpr uint64_t kStartBytes = 1024;

inline constexpr std::string_view kJsonSpace = " \t\r\n";
inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

inline bool has_utf16_mark(std::string_view start) {
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
}

// `start` without a UTF-8 byte-order mark and leading space. Empty if it has bytes that text doesn't.
inline std::string_view as_text(std::string_view start) {
  if (start.starts_with(kUtf8Mark)) start.remove_prefix(kUtf8Mark.size());
  const auto is_control = [](char byte) {
    return static_cast<unsigned char>(byte) < 0x20 && byte != '\x1b' &&
           kJsonSpace.find(byte) == std::string_view::npos;
  };
  if (std::any_of(start.begin(), start.end(), is_control)) return {};
  return start.substr(std::min(start.find_first_not_of(kJsonSpace), start.size()));
}

}  // namespace weightlift::detail
