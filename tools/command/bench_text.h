#pragma once

#include <string>

#include "comparison.h"

namespace weightlift::command {

// `name` is already printable.
std::string comparison_as_table(const bench::Comparison& comparison, const std::string& name);
std::string comparison_as_json(const bench::Comparison& comparison, const std::string& name);

}  // namespace weightlift::command
