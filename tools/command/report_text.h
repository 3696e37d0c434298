#pragma once

#include <string>

#include <weightlift/report.h>

namespace weightlift::command {

// `seconds` is the command's own time, which includes opening and allocating.
std::string report_as_json(const Report& report, double seconds);
// The lines that follow the headline. `verified` if a digest matched.
std::string report_as_text(const Report& report, bool verified);

}  // namespace weightlift::command
