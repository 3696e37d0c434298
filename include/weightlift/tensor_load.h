#pragma once

// Link weightlift::checkpoint.

#include <chrono>
#include <memory>

#include <weightlift/export.h>
#include <weightlift/fence.h>
#include <weightlift/load.h>
#include <weightlift/report.h>
#include <weightlift/result.h>
#include <weightlift/tensor.h>

namespace weightlift {

class Checkpoint;

namespace detail::checkpoint {
struct LoadState;
struct StreamState;
}  // namespace detail::checkpoint

/// What a next() found.
struct NextTensor {
  /// Ready if here is a tensor. End once all have been handed over, and the load has succeeded.
  Next::Kind kind = Next::Kind::End;
  Tensor tensor;
};

/// Tensors in flight as one batch. Only one thread at a time may call next(); the rest is safe from any. One
/// that was moved from may only be assigned to or destroyed. Those two cancel the load, and wait for its end.
class WEIGHTLIFT_EXPORT TensorLoad {
 public:
  TensorLoad(TensorLoad&&) noexcept;
  TensorLoad& operator=(TensorLoad&&) noexcept;
  ~TensorLoad();
  TensorLoad(const TensorLoad&) = delete;
  TensorLoad& operator=(const TensorLoad&) = delete;

  /// Hands each tensor over once, as it completes. If the load fails, its error comes in place of the end.
  Result<NextTensor> next(std::chrono::milliseconds timeout = std::chrono::milliseconds::max()) noexcept;

  /// As for a Load. In the progress, reads are tensors, and done once they have been handed over.
  Result<Report> wait() const noexcept;
  Progress progress() const noexcept;
  void cancel() noexcept;
  Fence fence() const noexcept;

 private:
  friend class Checkpoint;
  WEIGHTLIFT_HIDDEN explicit TensorLoad(std::unique_ptr<detail::checkpoint::LoadState> state) noexcept;

  std::unique_ptr<detail::checkpoint::LoadState> state_;
};

/// Whole tensors in the order asked for, read ahead within a budget. For one thread at a time, but for
/// cancel(). Moving and destroying are as for a TensorLoad.
class WEIGHTLIFT_EXPORT TensorStream {
 public:
  TensorStream(TensorStream&&) noexcept;
  TensorStream& operator=(TensorStream&&) noexcept;
  ~TensorStream();
  TensorStream(const TensorStream&) = delete;
  TensorStream& operator=(const TensorStream&) = delete;

  /// After an error, it only gives that again.
  Result<NextTensor> next(std::chrono::milliseconds timeout = std::chrono::milliseconds::max()) noexcept;

  /// From any thread. Makes next() fail with ErrorCode::Cancelled, also one that is waiting.
  void cancel() noexcept;

  /// For the tensors so far, and a few that came with them. Its `seconds` count from the start, and its other
  /// times stay 0.
  Result<Report> report() const noexcept;

 private:
  friend class Checkpoint;
  WEIGHTLIFT_HIDDEN explicit TensorStream(std::unique_ptr<detail::checkpoint::StreamState> state) noexcept;

  std::unique_ptr<detail::checkpoint::StreamState> state_;
};

}  // namespace weightlift
