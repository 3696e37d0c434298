#pragma once

// The errors that several parts of the core give.

#include <cstdint>

#include "common/failure.h"

namespace weightlift::detail {

// The text for an errno.
const char* describe(int error) noexcept;

Error forked() noexcept;
Error cancelled() noexcept;
Error cannot_start_thread(int error) noexcept;
Error bad_alignment(uint64_t alignment) noexcept;

}  // namespace weightlift::detail
