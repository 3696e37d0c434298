#pragma once

#include <optional>

#include <weightlift/options.h>
#include <weightlift/read.h>
#include <weightlift/report.h>

namespace weightlift::detail {

// Does a blocking load with one pread on the calling thread, if it is small and cached: then waking another
// thread would take longer than the copy. Empty if it isn't, or if anything at all goes wrong. The ordinary
// way then does it over, or finds the right error.
std::optional<Report> try_small_load(const File& file, const Destination& destination,
                                     const LoadOptions& options);

}  // namespace weightlift::detail
