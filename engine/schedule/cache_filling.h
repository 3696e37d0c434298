#pragma once

// What is checked, on the caller's thread, of a load into a mapping or under Cache::Keep.

#include <span>
#include <vector>

#include "schedule/source.h"

namespace weightlift::detail {

// Whether a destination lies in a mapping, or claims to. A read into one must pass check_mapped_reads().
bool concerns_a_mapping(const Destination& destination);

// Refuses a read into a mapping that would write to it, or that these options or this
// engine can't serve. The reads are known to fit their files and destinations.
Result<void> check_mapped_reads(const std::vector<Read>& reads, const LoadOptions& options,
                                const Platform& platform);

// Notes in the report if the storage or the free memory speaks against relying on the page cache.
void note_risks_of_filling(const Batch& batch, std::span<const Source> sources, const Platform& platform,
                           Outcome& outcome);

}  // namespace weightlift::detail
