#pragma once

// For the Python module, whose device memory is new for each load. It is part of weightlift::cuda, but no
// public interface.

#include <cstdint>
#include <memory>
#include <span>

#include <weightlift/cuda.h>

namespace weightlift::detail {

// A CUDA sink whose ranges come and go, so that its thread and its pinned memory serve load after load. Both
// calls are safe from any thread, also while other ranges are being loaded.
class ReusableCudaSink : public Sink {
 public:
  // Lays the ranges end to end in the sink, and returns the offset of the first. No offset is used twice.
  virtual Result<uint64_t> attach(std::span<const CudaRange> ranges) noexcept = 0;
  // Forgets the ranges that start within `size` bytes from `offset`. Their load must have ended.
  virtual void detach(uint64_t offset, uint64_t size) noexcept = 0;
};

// `stream` is as for make_cuda_sink(). The first ranges that are attached decide a null stream's context.
Result<std::unique_ptr<ReusableCudaSink>> make_reusable_cuda_sink(CUstream_st* stream) noexcept;

}  // namespace weightlift::detail
