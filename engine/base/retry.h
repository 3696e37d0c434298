#pragma once

// How long the engine keeps trying a call that the kernel says to try again: about a second.

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <thread>

namespace weightlift::detail {

// Attempts in a row that make no progress. Those after the quick ones are a pause apart.
inline constexpr uint32_t kMostAttempts = 200;
inline constexpr uint32_t kQuickAttempts = 3;
inline constexpr std::chrono::milliseconds kPause{5};

// For a thread that may block, between one failed attempt and the next.
inline void pause_after(uint32_t attempts) {
  if (attempts > kQuickAttempts) std::this_thread::sleep_for(kPause);
}

inline bool is_out_of_descriptors(int error) { return error == EMFILE || error == ENFILE; }

// Whether a read that failed with `error` is worth repeating unchanged. One that must open its file first
// finds a descriptor once other reads have ended.
inline bool is_transient(int error) {
  return error == EINTR || error == EAGAIN || is_out_of_descriptors(error);
}

}  // namespace weightlift::detail
