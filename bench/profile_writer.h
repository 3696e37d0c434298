#pragma once

#include <string>

#include "comparison.h"

namespace weightlift::bench {

// The text of a profile: each mode's cold figures as people use it. For the engine's modes it first tries a
// few chunk sizes and depths. Throws if the comparison has no cold figures.
std::string make_profile(const Subject& subject, const Comparison& comparison, const OnProgress& on_progress);

}  // namespace weightlift::bench
