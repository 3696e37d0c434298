#pragma once

#include <functional>

#include "schedule/job.h"

namespace weightlift::detail {

// Cuts a job's next chunks before they are due, for two reasons.
//
// A direct read faults its pages in while it is being submitted: for a ring, on the scheduler's thread
// alone, and with the drive idle. So `prefault` is called, `most_prefaults` times at most, to have a
// helper do that first.
//
// And chunks that are in the page cache need no drive. They are set aside for threads to copy, and the
// cutting goes on past them, so that the drive has the rest to read meanwhile.
void cut_ahead(Job& job, size_t most_prefaults, const std::function<void(Transfer&)>& prefault);

// How many chunks are faulted in ahead, for a job or for all of one priority.
inline size_t prefault_window(const Settings& settings) { return size_t{4} * settings.cores; }

}  // namespace weightlift::detail
