#pragma once

#include <string_view>

namespace weightlift::detail::checkpoint {

// For a file that is no shard: says what its first bytes look like instead, and what to do.
[[noreturn]] void refuse_impostor(std::string_view file, std::string_view start);

}  // namespace weightlift::detail::checkpoint
