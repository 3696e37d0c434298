#pragma once

#include <string>
#include <string_view>

#include "checkpoint/formats/prefix.h"

namespace weightlift::detail::checkpoint {

// All of a file's text as UTF-8, without a byte-order mark. Windows saves text with one, and its PowerShell
// as UTF-16. Valid while both arguments are, and followed by slack as a Prefix is.
std::string_view text_of(Prefix& file, std::string& converted);

}  // namespace weightlift::detail::checkpoint
