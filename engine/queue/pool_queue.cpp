#include <unistd.h>

#include <cerrno>

#include "base/mailbox.h"
#include "base/thread_pool.h"
#include "queue/read_queue.h"

namespace weightlift::detail {
namespace {

static_assert(sizeof(off_t) == 8, "build with _FILE_OFFSET_BITS=64");

class PoolQueue final : public ReadQueue {
 public:
  PoolQueue(uint32_t threads, Doorbell& doorbell)
      : capacity_(threads),
        completed_(doorbell),
        threads_("weightlift-read", threads, [this](Request& request) { read(request); }) {}

  size_t capacity() const override { return capacity_; }
  void submit(Request& request) override {
    threads_.add(request);
    threads_.wake();
  }
  Fifo<Request> reap() override { return completed_.take(); }
  bool release_if_idle() override { return threads_.release_if_idle(); }

 private:
  void read(Request& request) {
    request.before_read();
    request.after_read(request.read_on_this_thread());
    completed_.post(request);
  }

  size_t capacity_;
  Mailbox<Request> completed_;
  ThreadPool<Request> threads_;
};

}  // namespace

int32_t Request::read_on_this_thread() {
  const ssize_t count = pread(fd, address, length, static_cast<off_t>(offset));
  return count < 0 ? -errno : static_cast<int32_t>(count);
}

std::unique_ptr<ReadQueue> make_pool_queue(uint32_t threads, Doorbell& doorbell) {
  return std::make_unique<PoolQueue>(threads, doorbell);
}

}  // namespace weightlift::detail
