#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <weightlift/result.h>

namespace weightlift::command {

// Reads 4096, 0x1000, 4k, 4KiB or 1.5G (units of 1024), or 4kB (units of 1000), in either case.
Result<uint64_t> parse_size(std::string_view text);

// "548.1 MB", in units of 1000, as drives' speeds are given.
std::string format_size(uint64_t bytes);

// A percentage, which is 100 only for the whole, and 0 only for nothing.
std::string format_share(uint64_t part, uint64_t whole);

}  // namespace weightlift::command
