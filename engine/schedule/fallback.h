#pragma once

// The scheduler's policy for things that go wrong. A read that fails moves down a ladder whose last rung is
// a plain pread, so whatever that could deliver is delivered:
//
//     in place -> staged -> buffered          io_uring -> pool
//
// Each step is kept for the rest of the load, and noted in its report. A step that the caller's explicit
// choice forbids fails the load instead.

#include <cerrno>
#include <chrono>

#include "schedule/job.h"

namespace weightlift::detail {

// How often a read is tried without progress. All but the first few attempts are a pause apart.
inline constexpr uint32_t kMostAttempts = 200;
inline constexpr uint32_t kQuickAttempts = 3;
inline constexpr std::chrono::milliseconds kPause{5};

// Whether the very same read is worth trying again.
inline bool is_passing(int error) { return error == EINTR || error == EAGAIN; }

// Decides what the job may do with each of its files at the start. May fail the job.
void choose_routes(Job& job);

// Decides which of the engine's queues the job starts on.
void choose_queue(Job& job, bool has_ring, bool has_pool);

// Applies what other loads have learned about a file since. May fail the job.
void refresh_routes(Job& job, size_t source);

// Buffers the rest of a file, or fails the job if it may not. `reason` is a clause, with a remedy where there
// is one.
void leave_direct(Job& job, size_t source, int error, std::string_view reason);

// For a read that was to check a file's direct reads, and got no bytes. May fail the job.
void after_failed_check(Job& job, size_t source, const Request& read);

// Moves the job from io_uring to the pool, or fails it if `has_pool` is false.
void leave_ring(Job& job, int error, bool has_pool);

enum class Verdict {
  Complete,  // The wanted bytes are in the chunk's memory.
  Again,     // Read on, by whatever route and queue the job has now; or drop it, if the job has failed.
  Later,     // The same, after a pause.
};

// Judges the result of a transfer's read.
Verdict judge(Transfer& transfer, bool has_pool);

}  // namespace weightlift::detail
