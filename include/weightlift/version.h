#pragma once

namespace weightlift {

/// The linked library's version, as "major.minor.patch".
const char* version() noexcept;

}  // namespace weightlift
