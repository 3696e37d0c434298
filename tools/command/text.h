#pragma once

#include <string>
#include <string_view>

namespace weightlift::command {

// Makes any bytes safe for a terminal and for JSON: control characters, direction overrides and whatever
// isn't UTF-8 become \xNN.
std::string printable(std::string_view text);

// For JSON that escapes all but ASCII, and must keep a file's text exactly: only what isn't UTF-8 becomes
// \xNN.
std::string as_utf8(std::string_view text);

// "1 tensor", "2 tensors".
std::string counted(size_t count, const char* noun);

std::string errno_text(int error);

}  // namespace weightlift::command
