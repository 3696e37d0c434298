// The profile's text format, which docs/command.md describes.

#include "table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include <fmt/compile.h>

namespace weightlift::detail {
namespace {

using Words = std::vector<std::string_view>;

// Removes the first line from `text`, and returns its words, without any comment.
Words take_line(std::string_view& text) {
  constexpr std::string_view kSpace = " \t";
  const size_t length = std::min(text.find_first_of("\r\n"), text.size());
  std::string_view line = text.substr(0, std::min(length, text.substr(0, length).find('#')));
  text.remove_prefix(std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1)));
  Words words;
  for (size_t start = 0; (start = line.find_first_not_of(kSpace)) != std::string_view::npos;) {
    line.remove_prefix(start);
    words.push_back(line.substr(0, line.find_first_of(kSpace)));
    line.remove_prefix(words.back().size());
  }
  return words;
}

std::optional<uint64_t> whole_number(std::string_view word) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

Error wrong(const std::string& why) { return {ErrorCode::InvalidArgument, why}; }

Result<void> check_heading(const Words& words) {
  if (words.size() != 2 || words[0] != "weightlift-profile" || !whole_number(words[1])) {
    return wrong("a profile is UTF-8 text that starts with 'weightlift-profile 1'");
  }
  if (words[1] == "1") return {};
  return Error(ErrorCode::Unsupported,
               fmt::format(FMT_COMPILE("this is version {}, and this weightlift reads only 1"), words[1]));
}

Result<void> add_row(ProfileTable& table, const Words& words) {
  if (words.size() != 5)
    return wrong(fmt::format(FMT_COMPILE("a row has 5 fields, and this has {}"), words.size()));
  const std::string_view mode = words[0];
  if (mode.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos) {
    return wrong(fmt::format(FMT_COMPILE("'{}' is not a mode's name"), mode));
  }
  if (!table.modes.empty() && table.modes.rbegin()->first >= mode) {
    return wrong(fmt::format(FMT_COMPILE("'{}' is repeated or out of order"), mode));
  }
  std::array<uint64_t, 4> numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) {
    const std::optional<uint64_t> number = whole_number(words[i + 1]);
    if (!number)
      return wrong(fmt::format(FMT_COMPILE("'{}' is not a whole number of 64 bits"), words[i + 1]));
    numbers[i] = *number;
  }
  const auto [speed, cpu_microseconds, chunk_bytes, depth] = numbers;
  if (chunk_bytes % 4096 != 0 || chunk_bytes > 256 << 20 || depth > 4096) {
    return wrong("the chunk must be a multiple of 4096 up to 256 MiB, and the depth at most 4096");
  }
  table.modes.emplace(mode,
                      ModePerformance{static_cast<double>(speed), static_cast<double>(cpu_microseconds) / 1e6,
                                      static_cast<size_t>(chunk_bytes), static_cast<uint32_t>(depth)});
  return {};
}

}  // namespace

Result<ProfileTable> ProfileTable::parse(std::string_view text) {
  if (text.size() > kMostBytes) return wrong("it is over 64 KiB, which no profile is");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  ProfileTable table;
  bool begun = false;
  bool ended = false;
  for (size_t line = 1; !text.empty(); ++line) {
    const Words words = take_line(text);
    if (words.empty()) continue;
    Result<void> taken;
    if (!std::exchange(begun, true)) {
      taken = check_heading(words);
    } else if (ended) {
      taken = wrong("there is text after 'end'");
    } else if (words == Words{"end"}) {
      ended = true;
    } else {
      taken = add_row(table, words);
    }
    if (!taken)
      return Error(taken.error().code(),
                   fmt::format(FMT_COMPILE("line {}: {}"), line, taken.error().message()));
  }
  if (!ended) return wrong(begun ? "it is cut short, with no 'end' line" : "it is empty");
  return table;
}

}  // namespace weightlift::detail
