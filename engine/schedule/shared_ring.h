#pragma once

#include <cstdint>

#include "base/clock.h"
#include "queue/read_queue.h"

namespace weightlift::detail {

// The engine's one io_uring, which all devices submit to. It decides what a refusal by the kernel means.
//
// No refusal ends the ring. A temporary one pauses it, so that completions are reaped before it is tried
// again. If that doesn't help within a second, or the refusal isn't temporary, the loads that were refused
// leave the ring; each later load tries it once more.
class SharedRing {
 public:
  struct Refused {
    Fifo<Request> requests{};
    int error = 0;  // The errno for which their loads must leave the ring, or 0 if they may try again.
  };

  // `has_fallback` if loads that leave the ring can go on without it.
  SharedRing(ReadQueue& queue, const Clock& clock, bool has_fallback)
      : queue_(queue), clock_(clock), has_fallback_(has_fallback) {}

  bool has_room() const { return paused_until_ == kNever && in_flight_ < queue_.capacity(); }
  void submit(Request& request);
  Refused flush();
  // Also ends a pause whose time is up.
  Fifo<Request> reap();

  int completion_fd() const { return queue_.completion_fd(); }
  Time deadline() const { return paused_until_; }

 private:
  ReadQueue& queue_;
  const Clock& clock_;
  bool has_fallback_;
  size_t in_flight_ = 0;
  size_t unflushed_ = 0;
  uint32_t refusals_in_a_row_ = 0;
  Time paused_until_ = kNever;
};

}  // namespace weightlift::detail
