// Uses CUDA's runtime, as most callers do, while the sink uses the driver.

#include <cuda_runtime_api.h>

#include <future>
#include <numeric>

#include <weightlift/cuda.h>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

class Cuda : public ::testing::Test {
 protected:
  static constexpr size_t kSize = (6 << 20) + 77;
  static constexpr size_t kStaging = 1 << 20;

  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "there is no NVIDIA GPU";
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMalloc(&memory_, kSize), cudaSuccess);
    ASSERT_EQ(cudaMemcpy(memory_, old_.data(), kSize, cudaMemcpyHostToDevice), cudaSuccess);
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  }
  void TearDown() override {
    if (memory_ == nullptr) return;
    cudaFree(memory_);
    cudaStreamDestroy(stream_);
  }

  // Not ordered with our stream, which shows that the copies are complete and not only enqueued.
  static std::vector<std::byte> contents(const void* memory) {
    std::vector<std::byte> bytes(kSize);
    EXPECT_EQ(cudaMemcpy(bytes.data(), memory, kSize, cudaMemcpyDeviceToHost), cudaSuccess);
    return bytes;
  }

  // Until `go_` is set. The sink pins its memory first, since that waits for host functions.
  void stall_stream(Sink& sink) {
    ASSERT_TRUE(engine_.load(must(scratch_.open().slice(0, 0)), sink));
    const auto wait = [](void* go) { static_cast<std::promise<void>*>(go)->get_future().wait(); };
    ASSERT_EQ(cudaLaunchHostFunc(stream_, wait, &go_), cudaSuccess);
  }

  Load submit(Sink& sink) { return must(engine_.submit({{scratch_.open(), 0, kSize, sink}})); }

  ScratchFile scratch_{kSize};
  Bytes old_ = random_bytes(kSize, 1);
  cudaStream_t stream_ = nullptr;
  void* memory_ = nullptr;
  std::promise<void> go_;
  Engine engine_ = must(Engine::create({.chunk_bytes = 128 << 10, .staging_bytes = kStaging}));
};

// Checks where the engine stages, on the way to a real sink.
class PinnedOnly final : public Sink {
 public:
  explicit PinnedOnly(Sink& sink) : sink_(sink) {}
  uint64_t size() const noexcept override { return sink_.size(); }
  Staging lend(size_t wanted) noexcept override { return sink_.lend(wanted); }
  void take_back(Staging lent) noexcept override { sink_.take_back(lent); }
  void write(Chunk chunk, Done done) noexcept override {
    cudaPointerAttributes attributes{};
    EXPECT_EQ(cudaPointerGetAttributes(&attributes, chunk.data), cudaSuccess);
    EXPECT_EQ(attributes.type, cudaMemoryTypeHost);
    sink_.write(chunk, std::move(done));
  }

 private:
  Sink& sink_;
};

TEST_F(Cuda, ReadsDirectlyIntoPinnedMemoryForEachKindOfStream) {
  SKIP_WITHOUT_DIRECT_IO();
  for (cudaStream_t stream : {stream_, cudaStream_t{}, cudaStreamLegacy}) {
    const auto sink = must(make_cuda_sink(memory_, kSize, stream));
    PinnedOnly checked(*sink);
    for (const size_t staging : {kStaging, kStaging, 8 * kStaging}) {
      ASSERT_EQ(cudaMemsetAsync(memory_, 0, kSize, stream), cudaSuccess);
      const Report report =
          must(must(Engine::create({.staging_bytes = staging})).load(scratch_.open(), checked));
      EXPECT_EQ(report.bytes_staged, 6U << 20);
      EXPECT_FALSE(noted_once(report, "Staged through"));
      EXPECT_TRUE(same_bytes(contents(memory_), scratch_.content()));
    }
  }
}

TEST_F(Cuda, TakesMemoryFromAPool) {
  for (cudaStream_t stream : {stream_, cudaStream_t{}}) {
    void* pooled = nullptr;
    ASSERT_EQ(cudaMallocAsync(&pooled, kSize, stream), cudaSuccess);
    ASSERT_EQ(cudaMemsetAsync(pooled, 0, kSize, stream), cudaSuccess);
    EXPECT_TRUE(engine_.load(scratch_.open(), *must(make_cuda_sink(pooled, kSize, stream))));
    EXPECT_TRUE(same_bytes(contents(pooled), scratch_.content()));
    cudaFreeAsync(pooled, stream);
  }
}

TEST_F(Cuda, LoadsShareASinkAndWriteOnlyTheirRanges) {
  const auto sink = must(make_cuda_sink(static_cast<std::byte*>(memory_) + 1, kSize - 1, stream_));
  const File file = scratch_.open();
  const Load range = must(engine_.submit({{file, 5, 2'000'001, {*sink, 2}}}));
  const Load column = must(engine_.submit({{file, 1, 3, {*sink, 3'999'999}, {10'000, 500}}}));
  ASSERT_TRUE(range.wait() && column.wait());
  std::vector<std::byte> expected(old_.begin(), old_.end());
  std::copy_n(&scratch_.content()[5], 2'000'001, &expected[3]);
  for (size_t row = 0; row < 10'000; ++row)
    std::copy_n(&scratch_.content()[1 + row * 500], 3, &expected[4'000'000 + row * 3]);
  EXPECT_TRUE(same_bytes(contents(memory_), expected));
  EXPECT_TRUE(fails(engine_.load(file, *sink), ErrorCode::OutOfRange));
}

TEST_F(Cuda, CopiesComeAfterTheStreamsEarlierWork) {
  const auto sink = must(make_cuda_sink(memory_, kSize, stream_));
  stall_stream(*sink);
  EXPECT_EQ(cudaMemsetAsync(memory_, 0, kSize, stream_), cudaSuccess);
  const Load load = submit(*sink);
  EXPECT_FALSE(load.wait_for(100ms));
  go_.set_value();
  EXPECT_TRUE(load.wait());
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_TRUE(same_bytes(contents(memory_), scratch_.content()));
}

TEST_F(Cuda, AStalledStreamBoundsTheReadsAndKeepsACancelledLoadActive) {
  const auto sink = must(make_cuda_sink(memory_, kSize, stream_));
  stall_stream(*sink);
  Load load = submit(*sink);
  Guarded memory(kSize, 1);
  EXPECT_TRUE(engine_.load(scratch_.open(), memory.destination()));
  EXPECT_FALSE(load.wait_for(200ms));
  load.cancel();
  EXPECT_FALSE(load.wait_for(50ms));
  go_.set_value();
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Cancelled));
  EXPECT_EQ(cudaStreamQuery(stream_), cudaSuccess);
  const size_t written = std::transform_reduce(old_.begin(), old_.end(), contents(memory_).begin(), size_t{0},
                                               std::plus(), std::not_equal_to());
  EXPECT_GT(written, 0U);
  EXPECT_LE(written, kStaging);
}

TEST_F(Cuda, AGraphMayBeCapturedMeanwhile) {
  const auto sink = must(make_cuda_sink(memory_, kSize, stream_));
  cudaStream_t other = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_TRUE(submit(*sink).wait());
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(other, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(other);
  EXPECT_TRUE(same_bytes(contents(memory_), scratch_.content()));
}

TEST_F(Cuda, ACopyThatIsRefusedFailsTheLoadAndTheNextWorks) {
  void* freed = nullptr;
  ASSERT_EQ(cudaMalloc(&freed, kSize), cudaSuccess);
  const auto sink = must(make_cuda_sink(freed, kSize, stream_));
  ASSERT_EQ(cudaFree(freed), cudaSuccess);
  EXPECT_TRUE(fails(submit(*sink).wait(), ErrorCode::Io, {"can't copy to the GPU"}));
  EXPECT_TRUE(engine_.load(scratch_.open(), *must(make_cuda_sink(memory_, kSize, stream_))));
}

TEST_F(Cuda, WrongArgumentsAreNamed) {
  std::vector<char> host(100);
  EXPECT_TRUE(fails(make_cuda_sink(host.data(), 100), ErrorCode::InvalidArgument, {"cudaMalloc"}));
  EXPECT_TRUE(fails(make_cuda_sink(nullptr, 100), ErrorCode::InvalidArgument, {"cudaMalloc"}));
  EXPECT_TRUE(fails(make_cuda_sink(memory_, kSize + 1), ErrorCode::OutOfRange, {"pass the end"}));
  EXPECT_TRUE(
      fails(make_cuda_sink(memory_, 1, cudaStreamPerThread), ErrorCode::InvalidArgument, {"PerThread"}));
  EXPECT_EQ(must(make_cuda_sink(nullptr, 0, stream_))->size(), 0U);
}

TEST(CudaWithNoGpu, SaysWhatIsMissing) {
  if (has_gpu()) GTEST_SKIP() << "there is a GPU";
  EXPECT_TRUE(fails(make_cuda_sink(nullptr, 1), ErrorCode::Unsupported));
}

}  // namespace
}  // namespace weightlift::testing
