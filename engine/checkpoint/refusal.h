#pragma once

// Parsers check nearly every value, so inside this library a refusal is thrown, as a Failure. Each public
// call catches it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "common/failure.h"

namespace weightlift::detail::checkpoint {

// Each limit lies far above any real model, and is checked before memory is taken for it.
// The limit on JSON is the safetensors format's own, and applies to an index too.
inline constexpr uint64_t kMostJsonBytes = 100'000'000;
inline constexpr uint64_t kMostGgufHeaderBytes = 256 << 20;
inline constexpr uint64_t kMostTensors = 2'000'000;
inline constexpr uint64_t kMostMetadataKeys = 4'000'000;
// With the elements of arrays. A token of a vocabulary comes with a score, a type and a few merges.
inline constexpr uint64_t kMostMetadataValues = 16'000'000;
inline constexpr uint64_t kMostDimensions = 64;
inline constexpr uint64_t kMostNesting = 64;

[[noreturn]] void throw_refusal(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void refuse(ErrorCode code, fmt::format_string<const Arguments&...> format,
                         const Arguments&... arguments) {
  throw_refusal(code, format, fmt::make_format_args(arguments...));
}

// `cause` is a clause.
[[noreturn]] void refuse_damaged(std::string_view file, std::string_view cause);
[[noreturn]] void refuse_cut_short(std::string_view file, uint64_t size, uint64_t needed, bool at_least);
[[noreturn]] void refuse_over_limit(std::string_view file, std::string_view what, uint64_t limit);
// For a folder whose model is still on its way. `download` is the path that shows it.
[[noreturn]] void refuse_unfinished(std::string_view folder, std::string_view download);

// Text from a file, in quotes, and short enough for a message.
std::string quote(std::string_view text);
// A list of such, which stops after the first few dozen.
std::string quote_all(const std::vector<std::string>& texts);

}  // namespace weightlift::detail::checkpoint
