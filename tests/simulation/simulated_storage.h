#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "file/storage.h"
#include "queue/read_queue.h"
#include "support/random_batch.h"

namespace weightlift::testing {

// A file, and how its storage misbehaves.
struct SimulatedFile {
  Bytes content;
  uint64_t device = 0;
  uint64_t block = 4096;
  bool has_direct = true;
  bool has_buffered = true;
  int direct_error = 0;               // Every direct read fails so.
  bool direct_reads_nothing = false;  // Every direct read returns 0.
  bool checks_alignment = true;       // FUSE doesn't.
  size_t longest_reply = SIZE_MAX;
  std::optional<uint64_t> bad_offset;  // Reads that cover it fail with EIO.
  std::optional<uint64_t> shrunk_to;
  detail::Seeks seeks = detail::Seeks::Cheap;  // As far as the kind of storage tells.
  uint64_t cached_from = 0;                    // What the page cache is said to hold.
  uint64_t cached_to = 0;
};

// What goes wrong with any file.
struct Faults {
  size_t hiccup_one_in = 0;  // A short read, EINTR or EAGAIN. Never, if 0.
  bool is_slow = false;      // Time leaps now and then, so that any device may seem to have stalled.
  int every_read_fails = 0;
  int ring_reads_fail = 0;
  std::optional<size_t> ring_breaks_after;  // So many reads. From then on it refuses all with EPERM.
  size_t ring_is_busy_for = 0;              // So many of its next flushes are refused with EAGAIN.
  std::vector<Bytes> unpinnable;            // Direct reads into these fail with EFAULT.
  std::optional<uint64_t> memory_room;
  bool has_huge_pages = true;
  // By device: how many more calls it answers before it stalls. The rest end only with the stall.
  std::map<uint64_t, size_t> stalls_after;
};

// Imaginary files, and what a read of one gives.
class SimulatedStorage {
 public:
  SimulatedStorage(Dice& dice, Faults& faults) : dice_(dice), faults_(faults) {}

  KnownFile add_file(const SimulatedFile& file);
  const SimulatedFile& file(int fd) const;

  // Whether a call that waits for `device` now gets no answer.
  bool stalls(uint64_t device);

  // Moves the bytes, and returns their number or a negated errno.
  int32_t read(const detail::Request& request, bool on_ring);

 private:
  Dice& dice_;
  Faults& faults_;
  std::deque<SimulatedFile> files_;
};

}  // namespace weightlift::testing
