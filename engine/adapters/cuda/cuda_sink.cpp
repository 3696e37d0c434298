#include <algorithm>
#include <atomic>
#include <span>

#include <weightlift/buffer.h>
#include <weightlift/cuda.h>

#include "adapters/completions.h"
#include "common/cuda_driver.h"

namespace weightlift {
namespace {

class CudaSink final : public Sink {
 public:
  explicit CudaSink(CUstream stream) : stream_(stream != nullptr ? stream : CU_STREAM_LEGACY) {}
  CudaSink(const CudaSink&) = delete;
  CudaSink& operator=(const CudaSink&) = delete;
  ~CudaSink() override { unpin(); }

  Result<void> attach(std::span<const CudaRange> ranges) {
    if (stream_ == CU_STREAM_PER_THREAD) {
      return Error(ErrorCode::InvalidArgument,
                   "cudaStreamPerThread would mean another stream on the engine's threads: create a stream");
    }
    if (auto started = cuda_.start(); !started) return started;
    for (const auto [memory, size] : ranges) {
      if (size == 0) continue;
      ranges_.push_back({size_, reinterpret_cast<CUdeviceptr>(memory), size});
      if (auto checked = check_memory(ranges_.back()); !checked) return checked;
      size_ += size;
    }
    // A default stream is whichever context's is current. Memory from a pool has no context.
    if (stream_ == CU_STREAM_LEGACY && !ranges_.empty())
      ask(ranges_.front(), CU_POINTER_ATTRIBUTE_CONTEXT, context_);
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

  struct Range {
    uint64_t offset;  // In the sink.
    CUdeviceptr address;
    size_t size;
  };

  template <typename T>
  bool ask(const Range& range, CUpointer_attribute attribute, T& answer) const {
    return cuda_.cuPointerGetAttribute(static_cast<void*>(&answer), attribute, range.address) == CUDA_SUCCESS;
  }

  Result<void> check_memory(const Range& range) const {
    unsigned type = 0;
    if (!ask(range, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, type) || type != CU_MEMORYTYPE_DEVICE) {
      return Error(
          ErrorCode::InvalidArgument,
          "the pointer is not to a GPU's memory: give one from cudaMalloc, or use it as a Destination");
    }
    CUdeviceptr start = 0;
    size_t allocated = 0;
    if (ask(range, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start) &&
        ask(range, CU_POINTER_ATTRIBUTE_RANGE_SIZE, allocated) &&
        range.size > start + allocated - range.address) {
      return detail::make_error(
          ErrorCode::OutOfRange, 0,
          FMT_COMPILE("{} bytes pass the end of the GPU allocation, which has {} from there: check the size"),
          range.size, start + allocated - range.address);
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

  CUresult enqueue(Chunk chunk) const {
    auto range = std::upper_bound(ranges_.begin(), ranges_.end(), chunk.offset,
                                  [](uint64_t offset, const Range& later) { return offset < later.offset; }) -
                 1;
    for (size_t done = 0; done < chunk.size; ++range) {
      const auto within = static_cast<size_t>(chunk.offset + done - range->offset);
      const size_t size = std::min(chunk.size - done, range->size - within);
      if (const CUresult status =
              cuda_.cuMemcpyHtoDAsync(range->address + within, chunk.data + done, size, stream_))
        return status;
      done += size;
    }
    return CUDA_SUCCESS;
  }

  // On failure there is no event, and no copy is under way.
  CUresult start_copy(Chunk chunk, CUevent& event) const {
    if (const CUresult status = cuda_.cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
      return status;
    CUresult status = enqueue(chunk);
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

  detail::CudaDriver cuda_;
  std::vector<Range> ranges_;  // None is empty.
  uint64_t size_ = 0;
  CUstream stream_;
  CUcontext context_ = nullptr;
  std::atomic<bool> lent_ = false;  // Whoever sets it owns `pinned_` until it is cleared.
  Buffer pinned_;
  adapters::Completions<CUevent> completions_{[this](CUevent event) { return wait(event); }};
};

Result<std::unique_ptr<Sink>> make_sink(std::span<const CudaRange> ranges, CUstream stream) noexcept {
  return detail::without_throwing([&]() -> Result<std::unique_ptr<Sink>> {
    auto sink = std::make_unique<CudaSink>(stream);
    if (auto attached = sink->attach(ranges); !attached) return attached.error();
    return std::unique_ptr<Sink>(std::move(sink));
  });
}

}  // namespace

Result<std::unique_ptr<Sink>> make_cuda_sink(void* device_memory, size_t size, CUstream stream) noexcept {
  const CudaRange range{device_memory, size};
  return make_sink({&range, 1}, stream);
}

Result<std::unique_ptr<Sink>> make_cuda_sink(const std::vector<CudaRange>& ranges, CUstream stream) noexcept {
  return make_sink(ranges, stream);
}

}  // namespace weightlift
