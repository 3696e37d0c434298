#include <atomic>

#include <weightlift/buffer.h>
#include <weightlift/cuda.h>

#include "cuda/cuda_driver.h"
#include "support/completions.h"

namespace weightlift {
namespace {

class CudaSink final : public Sink {
 public:
  CudaSink(void* memory, size_t size, CUstream stream)
      : address_(reinterpret_cast<CUdeviceptr>(memory)),
        size_(size),
        stream_(stream != nullptr ? stream : CU_STREAM_LEGACY) {}
  CudaSink(const CudaSink&) = delete;
  CudaSink& operator=(const CudaSink&) = delete;
  ~CudaSink() override { unpin(); }

  Result<void> attach() {
    if (stream_ == CU_STREAM_PER_THREAD) {
      return Error(ErrorCode::InvalidArgument,
                   "cudaStreamPerThread would mean another stream on the engine's threads: create a stream");
    }
    if (auto started = cuda_.start(); !started) return started;
    if (auto checked = check_memory(); !checked) return checked;
    // A default stream is whichever context's is current. Memory from a pool has no context.
    if (stream_ == CU_STREAM_LEGACY) ask(CU_POINTER_ATTRIBUTE_CONTEXT, context_);
    if (context_ == nullptr && cuda_.cuStreamGetCtx(stream_, &context_) != CUDA_SUCCESS) {
      return Error(ErrorCode::InvalidArgument,
                   "the CUDA stream has no context: create a stream, or set the device first");
    }
    return {};
  }

  uint64_t size() const noexcept override { return size_; }

  Staging lend(size_t wanted) noexcept override {
    if (lent_.exchange(true)) return {};
    if (pinned_.size() < wanted) pin(wanted);
    if (pinned_.size() > 0) return {pinned_.data(), pinned_.size()};
    lent_.store(false);
    return {};
  }
  void take_back(Staging /*lent*/) noexcept override { lent_.store(false); }

  void write(Chunk chunk, Done done) noexcept override {
    CUevent event = nullptr;
    const CUresult status = in_context([&] { return start_copy(chunk, event); });
    if (status != CUDA_SUCCESS) return done(cuda_.check(status, kCopy));
    completions_.after(event, done);
  }

 private:
  static constexpr const char* kCopy = "copy to the GPU";

  template <typename T>
  bool ask(CUpointer_attribute attribute, T& answer) const {
    return cuda_.cuPointerGetAttribute(static_cast<void*>(&answer), attribute, address_) == CUDA_SUCCESS;
  }

  Result<void> check_memory() const {
    if (size_ == 0) return {};
    unsigned type = 0;
    if (!ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, type) || type != CU_MEMORYTYPE_DEVICE) {
      return Error(
          ErrorCode::InvalidArgument,
          "the pointer is not to a GPU's memory: give one from cudaMalloc, or use it as a Destination");
    }
    CUdeviceptr start = 0;
    size_t allocated = 0;
    if (ask(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start) &&
        ask(CU_POINTER_ATTRIBUTE_RANGE_SIZE, allocated) && size_ > start + allocated - address_) {
      return adapters::failure(
          ErrorCode::OutOfRange,
          FMT_COMPILE("{} bytes pass the end of the GPU allocation, which has {} from there: check the size"),
          size_, start + allocated - address_);
    }
    return {};
  }

  // Unless it relaxes, a thread may not wait while any other is capturing a graph.
  template <typename Body>
  CUresult in_context(const Body& body) const {
    if (const CUresult status = cuda_.cuCtxPushCurrent(context_)) return status;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda_.cuThreadExchangeStreamCaptureMode(&mode);
    const CUresult status = body();
    cuda_.cuThreadExchangeStreamCaptureMode(&mode);
    CUcontext popped = nullptr;
    cuda_.cuCtxPopCurrent(&popped);
    return status;
  }

  // Our own huge pages: NVIDIA doesn't promise that its pinned allocations take direct reads.
  void pin(size_t size) {
    unpin();
    Result<Buffer> buffer = Buffer::allocate(size);
    if (buffer &&
        in_context([&] { return cuda_.cuMemHostRegister(buffer->data(), size, 0); }) == CUDA_SUCCESS) {
      pinned_ = std::move(*buffer);
    }
  }

  void unpin() {
    if (pinned_.size() > 0) in_context([&] { return cuda_.cuMemHostUnregister(pinned_.data()); });
    pinned_ = {};
  }

  // On failure there is no event, and no copy is under way.
  CUresult start_copy(Chunk chunk, CUevent& event) const {
    if (const CUresult status = cuda_.cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
      return status;
    CUresult status = cuda_.cuMemcpyHtoDAsync(address_ + chunk.offset, chunk.data, chunk.size, stream_);
    if (status == CUDA_SUCCESS) status = cuda_.cuEventRecord(event, stream_);
    if (status != CUDA_SUCCESS) {
      cuda_.cuStreamSynchronize(stream_);
      cuda_.cuEventDestroy(event);
    }
    return status;
  }

  Result<void> wait(CUevent event) const {
    const auto wait_and_destroy = [&] {
      const CUresult status = cuda_.cuEventSynchronize(event);
      if (status != CUDA_SUCCESS) cuda_.cuStreamSynchronize(stream_);  // The copy may yet be under way.
      cuda_.cuEventDestroy(event);
      return status;
    };
    return cuda_.check(in_context(wait_and_destroy), kCopy);
  }

  adapters::CudaDriver cuda_;
  CUdeviceptr address_;
  size_t size_;
  CUstream stream_;
  CUcontext context_ = nullptr;
  std::atomic<bool> lent_ = false;  // Whoever sets it owns `pinned_` until it is cleared.
  Buffer pinned_;
  adapters::Completions<CUevent> completions_{[this](CUevent event) { return wait(event); }};
};

}  // namespace

Result<std::unique_ptr<Sink>> make_cuda_sink(void* device_memory, size_t size, CUstream stream) noexcept {
  return adapters::without_throwing([&]() -> Result<std::unique_ptr<Sink>> {
    auto sink = std::make_unique<CudaSink>(device_memory, size, stream);
    if (auto attached = sink->attach(); !attached) return attached.error();
    return std::unique_ptr<Sink>(std::move(sink));
  });
}

}  // namespace weightlift
