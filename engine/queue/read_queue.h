#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <weightlift/result.h>

#include "base/doorbell.h"
#include "base/fifo.h"

namespace weightlift::detail {

// One pread. It and its memory belong to the queue from submit() until reap() returns it.
struct Request {
  // For the thread that starts it, which would take this fault anyway. If the first page is absent, btrfs
  // buffers a direct read in silence.
  void touch_memory() const {
    if (direct) *address = {};
  }

  Request* next = nullptr;
  int fd = -1;
  bool direct = false;
  bool blocks_to_start = false;  // Even on a ring.
  uint64_t offset = 0;
  std::byte* address = nullptr;
  uint32_t length = 0;
  int32_t result = 0;  // Bytes read, or a negated errno.
};

// Submits and reaps, for one thread. All policy is the scheduler's, which also bounds what is in flight,
// and reaps everything before the queue is destroyed.
class ReadQueue {
 public:
  virtual ~ReadQueue() = default;

  virtual void submit(Request& request) = 0;

  // Starts whatever submit() has held back.
  virtual void flush() {}

  // The requests that have completed. Never blocks.
  virtual Fifo<Request> reap() = 0;

  // A completion either rings the doorbell or makes this descriptor readable. Negative if there is none.
  virtual int completion_fd() const { return -1; }

  // The errno with which the queue itself broke, or 0. A broken queue takes no new request. It completes
  // those that the kernel has, and returns the rest with ECANCELED.
  virtual int failure() const { return 0; }
};

std::unique_ptr<ReadQueue> make_pool_queue(uint32_t threads, Doorbell& doorbell);

// Call it on the thread that will use the queue. The error's message is a clause: the cause and the remedy.
Result<std::unique_ptr<ReadQueue>> make_uring_queue(uint32_t depth, Doorbell& doorbell);

}  // namespace weightlift::detail
