#pragma once

#include <array>
#include <cstdint>

#include "file/open_file.h"
#include "schedule/tuner.h"

namespace weightlift::detail {

// The streamed reads that one device has in flight, and where the handles that they used last have got to.
// That outlasts a load, so the next one goes on where it ended.
class Streams {
 public:
  // What a read may use. If `handles` is 0, it may share the file's descriptor with any other.
  struct Choice {
    const OpenFile* file = nullptr;
    uint32_t handles = 0;
  };

  uint32_t in_flight() const { return in_flight_; }
  bool has_free_handle(Choice choice) const;

  // Returns the number of a free handle: the one that has got to `offset`, if there is one.
  uint32_t start(Choice choice, uint64_t offset, uint64_t length);
  void end(Choice choice, uint32_t handle);

 private:
  struct Handle {
    const OpenFile* file = nullptr;  // Only compared. Unless the handle is busy, the file may be gone.
    uint32_t number = 0;
    bool busy = false;
    uint64_t offset = 0;
  };

  // A bit for each of the file's handles that is busy.
  uint32_t busy_handles(const OpenFile* file) const;

  uint32_t in_flight_ = 0;
  std::array<Handle, 2 * size_t{Tuner::kMostStreams}> handles_;  // The latest first.
};

}  // namespace weightlift::detail
