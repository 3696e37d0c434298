#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include <weightlift/profile.h>

namespace weightlift::detail {

struct ProfileTable {
  // Far above any real profile, which has a line for each of about ten modes.
  static constexpr size_t kMostBytes = 64 << 10;

  // The error's message is a clause about the text.
  static Result<ProfileTable> parse(std::string_view text);

  std::map<std::string, ModePerformance, std::less<>> modes;
};

}  // namespace weightlift::detail
