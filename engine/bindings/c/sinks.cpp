#include <weightlift/cuda.h>
#include <weightlift/opencl.h>

#include "arguments.h"

struct weightlift_write : weightlift::c::Tagged<weightlift::c::Tag::Write> {
  weightlift::Sink::Done done;
};

namespace weightlift::c {
namespace {

class CallbackSink final : public Sink {
 public:
  CallbackSink(uint64_t size, const weightlift_sink_callbacks& callbacks)
      : size_(size), callbacks_(callbacks) {}

  uint64_t size() const noexcept override { return size_; }

  Result<void> begin() noexcept override {
    return from_c(callbacks_.begin != nullptr ? callbacks_.begin(callbacks_.context) : nullptr);
  }

  void write(Chunk chunk, Done done) noexcept override {
    auto* pending = new (std::nothrow) weightlift_write;
    if (pending == nullptr) return done(from_c(out_of_memory()));
    pending->done = std::move(done);
    callbacks_.write(callbacks_.context, chunk.offset, chunk.data, chunk.size, pending);
  }

  Result<void> finish(bool complete) noexcept override {
    return from_c(callbacks_.finish != nullptr ? callbacks_.finish(callbacks_.context, complete ? 1 : 0)
                                               : nullptr);
  }

 private:
  uint64_t size_;
  weightlift_sink_callbacks callbacks_;
};

[[maybe_unused]] Result<std::unique_ptr<Sink>> not_built(const char* sink) {
  return detail::make_error(
      ErrorCode::Unsupported, 0,
      FMT_COMPILE("this weightlift has no {} sink: build it where the headers for that are found"), sink);
}

}  // namespace

}  // namespace weightlift::c

using namespace weightlift;
using namespace weightlift::c;

weightlift_error* weightlift_sink_create(uint64_t size, const weightlift_sink_callbacks* callbacks,
                                         weightlift_sink** sink) {
  return make(sink, "sink", [&] {
    const weightlift_sink_callbacks copy = sized(&given(callbacks, "callbacks"), "callbacks");
    given(copy.write, "callbacks.write");
    return weightlift_sink{{}, std::make_shared<CallbackSink>(size, copy)};
  });
}

weightlift_error* weightlift_sink_create_opencl([[maybe_unused]] _cl_command_queue* queue,
                                                [[maybe_unused]] _cl_mem* buffer, weightlift_sink** sink) {
#ifdef WEIGHTLIFT_HAS_OPENCL
  return make(sink, "sink", [&] { return weightlift_sink{{}, or_throw(make_opencl_sink(queue, buffer))}; });
#else
  return make(sink, "sink", [] { return weightlift_sink{{}, or_throw(not_built("OpenCL"))}; });
#endif
}

weightlift_error* weightlift_sink_create_cuda([[maybe_unused]] void* device_memory,
                                              [[maybe_unused]] size_t size,
                                              [[maybe_unused]] CUstream_st* stream, weightlift_sink** sink) {
#ifdef WEIGHTLIFT_HAS_CUDA
  return make(sink, "sink",
              [&] { return weightlift_sink{{}, or_throw(make_cuda_sink(device_memory, size, stream))}; });
#else
  return make(sink, "sink", [] { return weightlift_sink{{}, or_throw(not_built("CUDA"))}; });
#endif
}

void weightlift_sink_destroy(weightlift_sink* sink) { destroy(sink); }

void weightlift_write_done(weightlift_write* write, weightlift_error* error) {
  Result<void> outcome = from_c(error);
  if (!is_valid(write)) return;
  const std::unique_ptr<weightlift_write> owned(write);
  owned->done(std::move(outcome));
}
