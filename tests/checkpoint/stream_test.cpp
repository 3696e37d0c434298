#include <unistd.h>

#include <future>
#include <thread>

#include "checkpoint/writers.h"
#include "support/manual_fence.h"

namespace weightlift::testing {
namespace {

class TensorStreams : public OnEachQueue {
 protected:
  static constexpr size_t kBytes = 100'000;
  static constexpr size_t kCount = 40;

  static std::vector<Written> layers() {
    std::vector<Written> tensors;
    tensors.reserve(kCount);
    for (size_t i = 0; i < kCount; ++i) tensors.push_back({std::to_string(i), "U8", {kBytes}, kBytes});
    return tensors;
  }

  Model model_ = Model::safetensors(layers());
  Checkpoint checkpoint_ = model_.open();
  std::vector<TensorRequest> all_ = must(checkpoint_.select());
};
RUN_ON_EACH_QUEUE(TensorStreams);

TEST_P(TensorStreams, KeepTheCallersOrderWithAnyBudget) {
  std::vector<TensorRequest> requests;
  requests.reserve(2 * kCount);
  for (size_t i = 0; i < 2 * kCount; ++i)
    requests.push_back({std::to_string(i * 7 % kCount), {{0, 0, kBytes - i}}});
  Engine engine = make_engine();
  for (const uint64_t budget : {uint64_t{0}, uint64_t{kBytes}, uint64_t{10 * kBytes}, UINT64_MAX}) {
    TensorStream stream = must(checkpoint_.stream(engine, requests, budget, {.alignment = 64}));
    uint64_t bytes = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      const Tensor tensor = must(stream.next()).tensor;
      ASSERT_EQ(std::pair(tensor.request, tensor.name), std::pair(i, requests[i].name));
      ASSERT_TRUE(same_bytes(bytes_of(tensor.buffer), model_.data[i * 7 % kCount].first(kBytes - i)));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.buffer.data()) % 64, 0U);
      bytes += tensor.buffer.size();
    }
    EXPECT_EQ(must(stream.next()).kind, Next::Kind::End);
    EXPECT_EQ(must(stream.report()).bytes, bytes);
  }
}

// What has been read ahead survives the file's loss, and what hasn't can't.
TEST_P(TensorStreams, ReadAheadAsFarAsTheBudgetAndNoFurther) {
  Engine engine = make_engine();
  TensorStream stream =
      must(checkpoint_.stream(engine, all_, 10 * kBytes, {.load = {.cache = Cache::Buffered}}));
  ASSERT_EQ(must(stream.next()).tensor.request, 0U);
  const auto has_been_read = [&] { return model_.file.cached_bytes() >= 9 * kBytes; };
  for (int waits = 0; waits < 10'000 && !has_been_read(); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_TRUE(has_been_read());
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  ASSERT_EQ(truncate(model_.file.path().c_str(), 0), 0);

  size_t survivors = 1;
  Result<NextTensor> next = stream.next();
  for (; next; next = stream.next()) {
    ASSERT_EQ(next->kind, Next::Kind::Ready);
    EXPECT_TRUE(same_bytes(bytes_of(next->tensor.buffer), model_.data[survivors++]));
  }
  EXPECT_GT(survivors, 2U);
  EXPECT_LE(survivors, 10U);
  EXPECT_TRUE(fails(next, ErrorCode::Truncated));
  EXPECT_TRUE(fails(stream.next(), ErrorCode::Truncated));
}

TEST_P(TensorStreams, TimeOutAndCanBeDroppedMidway) {
  Engine engine = make_engine();
  const ManualFence device;
  TensorStream stream =
      must(checkpoint_.stream(engine, all_, 10 * kBytes, {.load = {.wait_for = {device.fence}}}));
  EXPECT_EQ(must(stream.next(std::chrono::milliseconds(5))).kind, Next::Kind::Timeout);
  device.signal();
  const Tensor kept = must(stream.next()).tensor;
  stream = must(checkpoint_.stream(engine, {}, 0));
  EXPECT_EQ(must(stream.next()).kind, Next::Kind::End);
  EXPECT_TRUE(same_bytes(bytes_of(kept.buffer), model_.data[0]));
}

TEST_P(TensorStreams, CanBeCancelledFromAnotherThread) {
  Engine engine = make_engine();
  TensorStream stream =
      must(checkpoint_.stream(engine, all_, 10 * kBytes, {.load = {.wait_for = {ManualFence().fence}}}));
  auto waiting = std::async(std::launch::async, [&] { return stream.next(); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(10)), std::future_status::timeout);
  stream.cancel();
  EXPECT_TRUE(fails(waiting.get(), ErrorCode::Cancelled));
}

TEST_P(TensorStreams, CheckEveryRequestFirst) {
  Engine engine = make_engine();
  Guarded memory(kBytes);
  EXPECT_TRUE(fails(checkpoint_.stream(engine, {{"0"}, {"absent"}}, 0), ErrorCode::NotFound));
  EXPECT_TRUE(
      fails(checkpoint_.stream(engine, {{"0", {}, memory.destination()}}, 0), ErrorCode::InvalidArgument));
}

}  // namespace
}  // namespace weightlift::testing
