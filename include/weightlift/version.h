#pragma once

#include <weightlift/export.h>

namespace weightlift {

/// The linked library's version, as "major.minor.patch".
WEIGHTLIFT_EXPORT const char* version() noexcept;

}  // namespace weightlift
