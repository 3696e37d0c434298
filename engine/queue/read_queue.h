#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <weightlift/result.h>

#include "base/doorbell.h"
#include "base/fifo.h"
#include "base/retry.h"

namespace weightlift::detail {

// One pread. It and its memory belong to the queue from submit() until reap() or flush() returns it.
struct Request : Linked<Request> {
  virtual ~Request() = default;

  // The queue calls this on the thread that starts the read, before it looks at `fd`.
  virtual void before_read() {
    // If its first page is absent, btrfs buffers a direct read in silence. The read would fault anyway.
    if (direct) *address = {};
  }
  // The pool calls this to do the read, and the ring never. It blocks, and returns what `result` describes.
  virtual int32_t read_on_this_thread();
  // Either queue calls this with the kernel's answer.
  virtual void after_read(int32_t answer) { result = answer; }

  int fd = -1;
  uint64_t device = 0;  // The storage that it waits for.
  bool direct = false;
  bool blocks_to_start = false;  // Submitting may block (FUSE, ZFS), so io_uring must hand it to a worker.
  uint64_t offset = 0;
  std::byte* address = nullptr;
  uint32_t length = 0;
  int32_t result = 0;  // Bytes read, or a negated errno.
};

// Requests that the kernel would not take, and so never started.
struct Refusal {
  // Whether the kernel is only short of resources, and asks for completions to be reaped before a new try.
  bool is_temporary() const { return is_transient(error) || error == EBUSY; }

  int error = 0;
  Fifo<Request> requests{};
};

// Submits and reaps, for one thread. All policy is the scheduler's, which reaps everything before the queue
// is destroyed.
class ReadQueue {
 public:
  virtual ~ReadQueue() = default;

  // How many requests can be under way at once. Never submit more.
  virtual size_t capacity() const = 0;

  virtual void submit(Request& request) = 0;

  // Starts whatever submit() has held back. After a refusal the queue can be tried again.
  virtual Refusal flush() { return {}; }

  // The requests that have completed. Never blocks.
  virtual Fifo<Request> reap() = 0;

  // A completion either rings the doorbell or makes this descriptor readable. Negative if there is none.
  virtual int completion_fd() const { return -1; }

  // Ends its threads if they have had no work since the last call. Returns whether any remain.
  virtual bool release_if_idle() { return false; }
};

std::unique_ptr<ReadQueue> make_pool_queue(uint32_t threads, Doorbell& doorbell);

// A queue with room for several devices that each have `depth` reads in flight. Call it on the thread that
// will use the queue. The error's message is a clause: the cause and the remedy.
Result<std::unique_ptr<ReadQueue>> make_uring_queue(uint32_t depth, Doorbell& doorbell);

}  // namespace weightlift::detail
