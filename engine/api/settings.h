#pragma once

#include <cstdint>

#include <weightlift/options.h>
#include <weightlift/result.h>

#include "schedule/limits.h"

namespace weightlift::detail {

// Checks an engine's options, and fills in every number that they leave to the library. `cores` is how many
// the process may use.
Result<Limits> limits_for(const Options& options, uint32_t cores);

uint32_t usable_cores();

}  // namespace weightlift::detail
