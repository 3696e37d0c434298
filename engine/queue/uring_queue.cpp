#include <liburing.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "base/errors.h"
#include "queue/read_queue.h"

namespace weightlift::detail {
namespace {

// The kernel copies cached bytes inside the submitting call. Above this size, its workers do it instead.
constexpr uint32_t kLargestInlineCopy = 64 << 10;
constexpr int kSubmitAttempts = 8;

// TSan can't see liburing map a ring, and would report a race with whatever had the address before.
__attribute__((no_sanitize("thread"))) int32_t result_of(const io_uring_cqe& entry) { return entry.res; }

// It waits by polling the ring's descriptor, never inside io_uring_enter. So if a sandbox forbids that call
// in mid-load, the reads in flight can still be drained: only its completion frees a read's memory, and
// closing the ring doesn't wait for that.
class UringQueue final : public ReadQueue {
 public:
  explicit UringQueue(Doorbell& doorbell) : doorbell_(doorbell) {}
  UringQueue(const UringQueue&) = delete;
  UringQueue& operator=(const UringQueue&) = delete;
  ~UringQueue() override {
    if (open_) io_uring_queue_exit(&ring_);
  }

  // Returns 0 or an errno.
  int open(uint32_t depth) {
    if (const int error = doorbell_.enable_polling()) return error;
    if (const int result = io_uring_queue_init(depth, &ring_, 0); result < 0) return -result;
    open_ = true;
    return try_a_read();
  }

  void submit(Request& request) override {
    request.touch_memory();
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // Never null: the ring is as deep as the scheduler.
    io_uring_prep_read(entry, request.fd, request.address, request.length, request.offset);
    io_uring_sqe_set_data(entry, &request);
    if (request.blocks_to_start || (!request.direct && request.length > kLargestInlineCopy))
      io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
    unsent_.push(request);
  }

  void flush() override {
    for (int attempts = 0; !unsent_.empty() && failure_ == 0;) {
      const int sent = io_uring_submit(&ring_);
      for (int i = 0; i < sent; ++i) unsent_.pop();
      if (sent > 0) {
        in_kernel_ += static_cast<size_t>(sent);
      } else if (++attempts == kSubmitAttempts) {
        // The unsent entries stay in the ring, where they are harmless: it is never entered again.
        failure_ = sent < 0 ? -sent : EAGAIN;
        doorbell_.ring();
      }
    }
  }

  Fifo<Request> reap() override {
    Fifo<Request> completed;
    io_uring_cqe* entry = nullptr;
    while (io_uring_cq_ready(&ring_) > 0 && io_uring_peek_cqe(&ring_, &entry) == 0) {
      auto* request = static_cast<Request*>(io_uring_cqe_get_data(entry));
      request->result = result_of(*entry);
      io_uring_cqe_seen(&ring_, entry);
      --in_kernel_;
      completed.push(*request);
    }
    while (failure_ != 0 && !unsent_.empty()) {
      unsent_.front()->result = -ECANCELED;
      completed.push(*unsent_.pop());
    }
    return completed;
  }

  int completion_fd() const override { return in_kernel_ > 0 ? ring_.ring_fd : -1; }
  int failure() const override { return failure_; }

 private:
  // Set-up can pass where entering the ring, or its read operation (Linux 5.6), is refused. Finding that
  // out now means that a later EINVAL is about the file or the memory.
  int try_a_read() {
    const UniqueFd source(eventfd(1, EFD_CLOEXEC));
    if (!source) return errno;
    eventfd_t value = 0;
    Request request{
        .fd = source.get(), .address = reinterpret_cast<std::byte*>(&value), .length = sizeof value};
    submit(request);
    flush();
    if (failure_ != 0) return failure_;
    while (reap().empty()) doorbell_.wait(completion_fd(), std::nullopt);
    return request.result < 0 ? -request.result : 0;
  }

  Doorbell& doorbell_;
  io_uring ring_{};
  bool open_ = false;
  Fifo<Request> unsent_;
  size_t in_kernel_ = 0;
  int failure_ = 0;
};

const char* remedy(int error) {
  switch (error) {
    case EPERM:
    case EACCES:
      return "allow it in the sandbox's policy and the kernel.io_uring_disabled sysctl";
    case ENOMEM:
      return "raise the locked-memory limit (ulimit -l)";
    case EMFILE:
    case ENFILE:
      return "raise the limit on open files (ulimit -n)";
    default:
      return "it needs Linux 5.6 or later, and a sandbox that allows it";
  }
}

}  // namespace

Result<std::unique_ptr<ReadQueue>> make_uring_queue(uint32_t depth, Doorbell& doorbell) {
  auto queue = std::make_unique<UringQueue>(doorbell);
  if (const int error = queue->open(depth)) {
    return make_error(ErrorCode::Unsupported, error, FMT_COMPILE("io_uring was refused ({}): {}"),
                      describe(error), remedy(error));
  }
  return std::unique_ptr<ReadQueue>(std::move(queue));
}

}  // namespace weightlift::detail
