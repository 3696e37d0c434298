#pragma once

#include <optional>

#include <weightlift/read.h>
#include <weightlift/report.h>

#include "schedule/limits.h"

namespace weightlift::detail {

// Does a blocking load with one pread on the calling thread, if it is small, and either cached or whole
// blocks that line up: then waking another thread would take a good part of its time. Empty if it isn't, or
// if anything at all goes wrong. The scheduler then does it over, or finds the right error.
std::optional<Report> load_on_this_thread(const File& file, const Destination& destination,
                                          const LoadOptions& options, const Limits& limits);

}  // namespace weightlift::detail
