#pragma once

#include <cstddef>

namespace weightlift::detail {

// Whether the page at `data` has been faulted in. False if the kernel won't say.
bool is_resident(std::byte* data);

// Faults in memory that is about to be overwritten, and may overwrite it.
void prefault(std::byte* data, size_t size);

}  // namespace weightlift::detail
