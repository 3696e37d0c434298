#pragma once

// What becomes of a job around its reads, on the scheduler's thread:
//
//     check -> open brackets -> begin sinks -> (read; show chunks; close full brackets) -> finish -> end
//
// A function that returns a chore wants it sent to a helper. That is always the job's own, so a job has one
// of these steps under way at a time.

#include "schedule/job.h"

namespace weightlift::detail {

// The next step before reading, after the one that has just been done. With none left, the job reads.
Chore* prepare(Job& job, Chore::Kind done);

// Counts the chunk's pieces that are bound for memory as delivered, and passes it on or retires it.
void on_bytes_in_memory(Transfer& transfer);
// The same for those bound for sinks.
void on_written(Transfer& transfer);

// For a job that is reading: drops what a failed one has waiting, and finds the next step.
Chore* tend(Job& job, bool shutting_down);

// The scheduler's last use of the job: its handle may destroy it as soon as the fence moves.
void end(Job& job);

}  // namespace weightlift::detail
