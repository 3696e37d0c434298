#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "base/mailbox.h"
#include "file/cache_probe.h"
#include "memory/staging.h"
#include "queue/read_queue.h"
#include "schedule/task.h"

namespace weightlift::detail {

// Where the scheduler gets time, threads, memory and I/O. An engine's are real, and the tests simulate them.
class Platform : public Clock {
 public:
  // Null if the engine has no io_uring.
  virtual ReadQueue* ring() = 0;
  // False if the caller asked for io_uring alone. Safe from any thread.
  virtual bool has_pools() const = 0;
  virtual std::unique_ptr<ReadQueue> make_pool(uint32_t threads) = 0;

  // They post each task's event to `events`.
  virtual std::unique_ptr<Helpers> make_helpers(const char* thread_name, uint32_t threads,
                                                Mailbox<Event>& events) = 0;

  virtual Result<std::shared_ptr<StagingPool>> make_staging(size_t size, size_t slot_bytes) = 0;

  // How much more memory the process could have, if that can be learned. It opens files. Safe from any
  // thread.
  virtual std::optional<uint64_t> memory_room() const = 0;
  // Whether new private memory gets huge pages. It calls mincore.
  virtual bool has_huge_pages() const = 0;

  // How long a read of one block takes, or nothing if it fails. It blocks. Safe from any thread.
  virtual std::optional<Duration> time_read(int fd, uint64_t offset, uint64_t block) const = 0;

  // As CacheProbe::open. Safe from any thread.
  virtual std::unique_ptr<CacheProbe> open_probe(const OpenFile& file, int fd, uint64_t begin,
                                                 uint64_t end) const = 0;

 protected:
  ~Platform() = default;
};

}  // namespace weightlift::detail
