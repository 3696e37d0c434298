#pragma once

// Stands in for a backend's error handling.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <weightlift/result.h>

// File names and a model's words may hold bytes that a terminal would obey.
inline std::string printable(std::string_view text) {
  std::string safe;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    const bool ends_c1_control = code >= 0x80 && code < 0xa0 && !safe.empty() && safe.back() == '\xc2';
    if (ends_c1_control) safe.pop_back();
    safe += code < 0x20 || code == 0x7f || ends_c1_control ? '?' : byte;
  }
  return safe;
}

[[noreturn]] inline void exit_with(std::string_view message, int status = 1) {
  std::fprintf(stderr, "%s\n", printable(message).c_str());
  std::_Exit(status);
}

template <typename T>
T or_exit(weightlift::Result<T> result) {
  if (!result) exit_with(result.error().message());
  return std::move(*result);
}
