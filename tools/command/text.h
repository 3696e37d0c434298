#pragma once

#include <string>
#include <string_view>

namespace weightlift::command {

// Makes any bytes safe for a terminal and for JSON: control characters, direction overrides and whatever
// isn't UTF-8 become \xNN.
std::string printable(std::string_view text);

std::string errno_text(int error);

}  // namespace weightlift::command
