#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include <weightlift/buffer.h>
#include <weightlift/cuda.h>

#include "adapters/completions.h"
#include "common/cuda_driver.h"
#include "common/reusable_cuda_sink.h"

namespace weightlift {
namespace {

namespace cuda = detail::cuda;

class CudaSink final : public detail::ReusableCudaSink {
 public:
  explicit CudaSink(cuda::Stream stream)
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      : stream_(stream != nullptr ? stream : reinterpret_cast<cuda::Stream>(cuda::kLegacyStream)) {}
  CudaSink(const CudaSink&) = delete;
  CudaSink& operator=(const CudaSink&) = delete;
  ~CudaSink() override { unpin(); }

  Result<void> start() const {
    if (reinterpret_cast<uintptr_t>(stream_) == cuda::kPerThreadStream) {
      return Error(ErrorCode::InvalidArgument,
                   "cudaStreamPerThread would mean another stream on the engine's threads: create a stream");
    }
    return cuda_.start();
  }

  Result<uint64_t> attach(std::span<const CudaRange> ranges) noexcept override {
    return detail::result_of([&] {
      const std::lock_guard lock(ranges_mutex_);
      Ranges added;
      uint64_t end = size_.load();
      for (const auto [memory, size] : ranges) {
        if (size == 0) continue;
        const Range range{reinterpret_cast<cuda::Address>(memory), size};
        detail::or_throw(check_memory(range));
        added.emplace(std::exchange(end, end + size), range);
      }
      if (context_ == nullptr) detail::or_throw(find_context(added));
      ranges_.merge(added);
      return size_.exchange(end);
    });
  }

  void detach(uint64_t offset, uint64_t size) noexcept override {
    const std::lock_guard lock(ranges_mutex_);
    ranges_.erase(ranges_.lower_bound(offset), ranges_.lower_bound(offset + size));
  }

  uint64_t size() const noexcept override { return size_.load(); }

  Staging lend(size_t wanted) noexcept override {
    if (lent_.exchange(true)) return {};
    if (pinned_.size() < wanted) pin(wanted);
    if (pinned_.size() > 0) return {pinned_.data(), pinned_.size()};
    lent_.store(false);
    return {};
  }
  void take_back(Staging /*lent*/) noexcept override { lent_.store(false); }

  void write(Chunk chunk, Done done) noexcept override {
    cuda::Event event = nullptr;
    const cuda::Status status = in_context([&] { return start_copy(chunk, event); });
    if (status != cuda::kSuccess) return done(cuda_.check(status, kCopy));
    completions_.after(event, done);
  }

 private:
  static constexpr const char* kCopy = "copy to the GPU";

  struct Range {
    cuda::Address address;
    size_t size;
  };
  using Ranges = std::map<uint64_t, Range>;  // By their offsets in the sink. None is empty.

  Result<void> find_context(const Ranges& ranges) {
    // A default stream is whichever context's is current. Memory from a pool has no context.
    if (reinterpret_cast<uintptr_t>(stream_) == cuda::kLegacyStream && !ranges.empty())
      ask(ranges.begin()->second, cuda::Attribute::Owner, context_);
    if (context_ != nullptr || cuda_.stream_context(stream_, &context_) == cuda::kSuccess) return {};
    return Error(ErrorCode::InvalidArgument,
                 "the CUDA stream has no context: create a stream, or set the device first");
  }

  // What is left of the range that holds `offset`, from there on.
  Range range_from(uint64_t offset) const {
    const std::lock_guard lock(ranges_mutex_);
    const auto& [start, range] = *std::prev(ranges_.upper_bound(offset));
    const auto within = static_cast<size_t>(offset - start);
    return {range.address + within, range.size - within};
  }

  template <typename T>
  bool ask(const Range& range, cuda::Attribute attribute, T& answer) const {
    return cuda_.pointer_attribute(static_cast<void*>(&answer), attribute, range.address) == cuda::kSuccess;
  }

  Result<void> check_memory(const Range& range) const {
    unsigned type = 0;
    if (!ask(range, cuda::Attribute::MemoryType, type) || type != cuda::kDeviceMemory) {
      return Error(
          ErrorCode::InvalidArgument,
          "the pointer is not to a GPU's memory: give one from cudaMalloc, or use it as a Destination");
    }
    cuda::Address start = 0;
    size_t allocated = 0;
    if (ask(range, cuda::Attribute::RangeStart, start) && ask(range, cuda::Attribute::RangeSize, allocated) &&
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
  cuda::Status in_context(const Body& body) const {
    if (const cuda::Status status = cuda_.push_context(context_)) return status;
    unsigned mode = cuda::kRelaxedCapture;
    cuda_.exchange_capture_mode(&mode);
    const cuda::Status status = body();
    cuda_.exchange_capture_mode(&mode);
    cuda::Context popped = nullptr;
    cuda_.pop_context(&popped);
    return status;
  }

  // Our own huge pages: NVIDIA doesn't promise that its pinned allocations take direct reads.
  void pin(size_t size) {
    unpin();
    Result<Buffer> buffer = Buffer::allocate(size);
    if (buffer && in_context([&] { return cuda_.pin(buffer->data(), size, 0); }) == cuda::kSuccess) {
      pinned_ = std::move(*buffer);
      // After a fork, some kernels would give this process new pages to write, while the GPU reads the old.
      // Less than a huge page comes from the heap, which a child needs.
      if (size >= 2 << 20) madvise(pinned_.data(), size, MADV_DONTFORK);
    }
  }

  void unpin() {
    if (pinned_.size() > 0) in_context([&] { return cuda_.unpin(pinned_.data()); });
    pinned_ = {};
  }

  cuda::Status enqueue(Chunk chunk) const {
    for (size_t done = 0; done < chunk.size;) {
      const Range range = range_from(chunk.offset + done);
      const size_t size = std::min(chunk.size - done, range.size);
      if (const cuda::Status status = cuda_.copy_to_device(range.address, chunk.data + done, size, stream_))
        return status;
      done += size;
    }
    return cuda::kSuccess;
  }

  // On failure there is no event, and no copy is under way.
  cuda::Status start_copy(Chunk chunk, cuda::Event& event) const {
    if (const cuda::Status status = cuda_.create_event(&event, cuda::kEventBlocks | cuda::kEventHasNoTime))
      return status;
    cuda::Status status = enqueue(chunk);
    if (status == cuda::kSuccess) status = cuda_.record_event(event, stream_);
    if (status != cuda::kSuccess) {
      cuda_.wait_for_stream(stream_);
      cuda_.destroy_event(event);
    }
    return status;
  }

  Result<void> wait(cuda::Event event) const {
    const auto wait_and_destroy = [&] {
      const cuda::Status status = cuda_.wait_for_event(event);
      if (status != cuda::kSuccess) cuda_.wait_for_stream(stream_);  // The copy may yet be under way.
      cuda_.destroy_event(event);
      return status;
    };
    return cuda_.check(in_context(wait_and_destroy), kCopy);
  }

  detail::CudaDriver cuda_;
  mutable std::mutex ranges_mutex_;
  Ranges ranges_;
  std::atomic<uint64_t> size_ = 0;
  cuda::Stream stream_;
  cuda::Context context_ = nullptr;
  std::atomic<bool> lent_ = false;  // Whoever sets it owns `pinned_` until it is cleared.
  Buffer pinned_;
  adapters::Completions<cuda::Event> completions_{[this](cuda::Event event) { return wait(event); }};
};

Result<std::unique_ptr<Sink>> make_sink(std::span<const CudaRange> ranges, cuda::Stream stream) noexcept {
  auto sink = detail::make_reusable_cuda_sink(stream);
  if (!sink) return sink.error();
  if (auto attached = (*sink)->attach(ranges); !attached) return attached.error();
  return std::unique_ptr<Sink>(std::move(*sink));
}

}  // namespace

Result<std::unique_ptr<detail::ReusableCudaSink>> detail::make_reusable_cuda_sink(
    cuda::Stream stream) noexcept {
  return result_of([&]() -> std::unique_ptr<ReusableCudaSink> {
    auto sink = std::make_unique<CudaSink>(stream);
    or_throw(sink->start());
    return sink;
  });
}

Result<std::unique_ptr<Sink>> make_cuda_sink(void* device_memory, size_t size, cuda::Stream stream) noexcept {
  const CudaRange range{device_memory, size};
  return make_sink({&range, 1}, stream);
}

Result<std::unique_ptr<Sink>> make_cuda_sink(const std::vector<CudaRange>& ranges,
                                             cuda::Stream stream) noexcept {
  return make_sink(ranges, stream);
}

}  // namespace weightlift
