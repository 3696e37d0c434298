#pragma once

#include <string>

#include "comparison.h"

namespace weightlift::bench {

// An SVG picture of a comparison. `title` must be UTF-8 with no control characters; markup in it stays text.
std::string draw_chart(const Comparison& comparison, const std::string& title);

}  // namespace weightlift::bench
