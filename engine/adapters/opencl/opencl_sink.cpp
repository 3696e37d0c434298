#include <weightlift/opencl.h>

#include "adapters/completions.h"
#include "common/opencl_library.h"

namespace weightlift {
namespace {

using detail::OpenClLibrary;

class OpenClSink final : public Sink {
 public:
  OpenClSink() = default;
  OpenClSink(const OpenClSink&) = delete;
  OpenClSink& operator=(const OpenClSink&) = delete;
  ~OpenClSink() override {
    if (buffer_ == nullptr) return;
    cl_.clReleaseMemObject(buffer_);
    cl_.clReleaseCommandQueue(queue_);
  }

  Result<void> attach(cl_command_queue queue, cl_mem buffer) {
    if (auto usable = cl_.usable(); !usable) return usable;
    const auto wrong = [](const char* message) { return Error(ErrorCode::InvalidArgument, message); };
    cl_context queue_context = nullptr;
    if (queue == nullptr ||
        cl_.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                                  static_cast<void*>(&queue_context), nullptr) != CL_SUCCESS) {
      return wrong("the OpenCL queue is not valid: make one first");
    }
    const auto ask = [&]<typename T>(cl_mem_info what, T& answer) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
      return cl_.clGetMemObjectInfo(buffer, what, sizeof(T), static_cast<void*>(&answer), nullptr) ==
             CL_SUCCESS;
    };
    cl_context context = nullptr;
    cl_mem_object_type type = 0;
    cl_mem_flags flags = 0;
    if (buffer == nullptr || !ask(CL_MEM_CONTEXT, context) || !ask(CL_MEM_TYPE, type) ||
        !ask(CL_MEM_FLAGS, flags) || !ask(CL_MEM_SIZE, size_) || type != CL_MEM_OBJECT_BUFFER) {
      return wrong("the cl_mem is not a buffer: give one from clCreateBuffer");
    }
    if (context != queue_context)
      return wrong("the OpenCL buffer and queue have different contexts: use one");
    if ((flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS)) != 0) {
      return wrong(
          "the host may not write the OpenCL buffer: make it without CL_MEM_HOST_READ_ONLY and "
          "CL_MEM_HOST_NO_ACCESS");
    }
    cl_.clRetainCommandQueue(queue_ = queue);
    cl_.clRetainMemObject(buffer_ = buffer);
    return {};
  }

  uint64_t size() const noexcept override { return size_; }

  // An out-of-order queue would let the writes overtake a kernel that still reads the buffer.
  Result<void> begin() noexcept override {
    return OpenClLibrary::check(cl_.clEnqueueBarrierWithWaitList(queue_, 0, nullptr, nullptr),
                                "order the load after the queue's commands");
  }

  void write(Chunk chunk, Done done) noexcept override {
    cl_event event = nullptr;
    const cl_int status =
        cl_.clEnqueueWriteBuffer(queue_, buffer_, CL_FALSE, static_cast<size_t>(chunk.offset), chunk.size,
                                 chunk.data, 0, nullptr, &event);
    if (status != CL_SUCCESS) return done(OpenClLibrary::check(status, kWrite));
    cl_.clFlush(queue_);  // Only to start it sooner: the wait flushes too, and reports any failure.
    completions_.after(event, done);
  }

 private:
  static constexpr const char* kWrite = "write to the OpenCL buffer";

  Result<void> wait(cl_event event) const {
    const cl_int status = cl_.clWaitForEvents(1, &event);
    // Any other failure is the wait's own, and the write may yet be under way.
    if (status != CL_SUCCESS && status != CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) cl_.clFinish(queue_);
    cl_.clReleaseEvent(event);
    return OpenClLibrary::check(status, kWrite);
  }

  OpenClLibrary cl_;
  cl_command_queue queue_ = nullptr;
  cl_mem buffer_ = nullptr;
  size_t size_ = 0;
  adapters::Completions<cl_event> completions_{[this](cl_event event) { return wait(event); }};
};

}  // namespace

Result<std::unique_ptr<Sink>> make_opencl_sink(cl_command_queue queue, cl_mem buffer) noexcept {
  return detail::without_throwing([&]() -> Result<std::unique_ptr<Sink>> {
    auto sink = std::make_unique<OpenClSink>();
    if (auto attached = sink->attach(queue, buffer); !attached) return attached.error();
    return std::unique_ptr<Sink>(std::move(sink));
  });
}

}  // namespace weightlift
