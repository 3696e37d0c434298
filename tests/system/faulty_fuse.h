#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "system/mount.h"

namespace weightlift::testing {

// How the storage misbehaves, and what it was asked. Shared with the daemon, so it may change at any time.
struct FuseState {
  static constexpr uint64_t kNever = UINT64_MAX;

  std::atomic<uint64_t> faults_from = 0;  // The next five spare reads that start before this offset.
  std::atomic<int> direct_error = 0;
  std::atomic<bool> direct_gives_zeros = false;
  std::atomic<size_t> longest_reply = SIZE_MAX;
  std::atomic<int> busy_replies = 0;  // So many reads in a row get EAGAIN, before each that is served.
  std::atomic<bool> stalls = false;

  std::atomic<uint64_t> bad_offset = kNever;  // Reads that cover it get EIO.
  std::atomic<uint64_t> shrunk_to = kNever;

  std::atomic<unsigned> read_microseconds = 0;
  std::atomic<unsigned> seek_microseconds = 0;  // For a read that isn't where its handle's last one ended.

  std::atomic<size_t> opens = 0;
  std::atomic<size_t> seeks = 0;
  std::atomic<bool> is_stalled = false;
  std::atomic<size_t> reads = 0;
  std::atomic<size_t> direct_reads = 0;
  std::atomic<uint64_t> lowest_buffered = kNever;
  std::atomic<uint64_t> highest_buffered = 0;  // The end of the range.
};

// One file on a real FUSE mount, served by a child process.
class FaultyFuse {
 public:
  // Without `page_cache`, every read reaches the daemon as it was made, and a short reply isn't taken for the
  // end. The mount's type is "fuse." and the `subtype`.
  FaultyFuse(Bytes content, bool page_cache, const std::string& subtype = "faulty");
  FaultyFuse(const FaultyFuse&) = delete;
  FaultyFuse& operator=(const FaultyFuse&) = delete;
  ~FaultyFuse();

  std::string path() const { return folder_.path("mnt/model.bin"); }
  FuseState* operator->() { return state_; }

 private:
  MountFolder folder_;
  FuseState* state_;
  pid_t daemon_;
};

}  // namespace weightlift::testing
