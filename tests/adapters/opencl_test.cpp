#include <CL/cl.h>
#include <dlfcn.h>

#include <atomic>
#include <numeric>

#include <weightlift/opencl.h>

#include "support/fixtures.h"

namespace {
std::atomic<int> waits_until_failure = 0;
std::atomic<bool> waits_are_refused = false;
}  // namespace

// Takes the place of the library's, to fail a write: PoCL aborts when a command really fails.
extern "C" cl_int clWaitForEvents(cl_uint num_events, const cl_event* event_list) {
  if (waits_are_refused) return CL_OUT_OF_HOST_MEMORY;
  const auto wait = reinterpret_cast<decltype(&clWaitForEvents)>(dlsym(RTLD_NEXT, "clWaitForEvents"));
  const cl_int status = wait(num_events, event_list);
  return --waits_until_failure == 0 ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : status;
}

// PoCL and its compiler never free their own state.
extern "C" const char* __lsan_default_suppressions() {  // NOLINT(bugprone-reserved-identifier)
  return "leak:libpocl\nleak:libLLVM\nleak:libclang\n";
}

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

class OpenCl : public ::testing::Test {
 protected:
  static constexpr size_t kSize = (6 << 20) + 77;
  static constexpr size_t kStaging = 1 << 20;

  void SetUp() override {
    cl_platform_id platform = nullptr;
    if (clGetPlatformIDs(1, &platform, nullptr) != CL_SUCCESS ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device_, nullptr) != CL_SUCCESS) {
      GTEST_SKIP() << "there is no OpenCL device: install PoCL";
    }
    context_ = make_context();
    queue_ = make_queue(0);
    buffer_ = make_buffer(context_, CL_MEM_READ_WRITE, kSize);
    ASSERT_EQ(clEnqueueWriteBuffer(queue_, buffer_, CL_TRUE, 0, kSize, old_.data(), 0, nullptr, nullptr),
              CL_SUCCESS);
  }

  template <typename Handle>
  Handle keep(Handle handle, cl_int (*release)(Handle)) {
    EXPECT_NE(handle, nullptr);
    kept_.emplace_back(handle, release);
    return handle;
  }
  cl_context make_context() {
    return keep(clCreateContext(nullptr, 1, &device_, nullptr, nullptr, nullptr), clReleaseContext);
  }
  cl_command_queue make_queue(cl_command_queue_properties properties) {
    return keep(clCreateCommandQueue(context_, device_, properties, nullptr), clReleaseCommandQueue);
  }
  cl_mem make_buffer(cl_context context, cl_mem_flags flags, size_t size) {
    return keep(clCreateBuffer(context, flags, size, nullptr, nullptr), clReleaseMemObject);
  }
  cl_event make_user_event() { return keep(clCreateUserEvent(context_, nullptr), clReleaseEvent); }

  // Through another queue, which shows that the writes are complete and not only enqueued.
  std::vector<std::byte> contents() {
    std::vector<std::byte> bytes(kSize);
    EXPECT_EQ(
        clEnqueueReadBuffer(make_queue(0), buffer_, CL_TRUE, 0, kSize, bytes.data(), 0, nullptr, nullptr),
        CL_SUCCESS);
    return bytes;
  }

  Load submit(Sink& sink) { return must(engine_.submit({{scratch_.open(), 0, kSize, sink}})); }

  ScratchFile scratch_{kSize};
  Bytes old_ = random_bytes(kSize, 1);
  std::vector<std::shared_ptr<void>> kept_;
  cl_device_id device_ = nullptr;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  cl_mem buffer_ = nullptr;
  Engine engine_ = must(Engine::create({.chunk_bytes = 128 << 10, .staging_bytes = kStaging}));
};

TEST_F(OpenCl, AKernelReadsTheLoadedBytes) {
  ASSERT_TRUE(engine_.load(scratch_.open(), *must(make_opencl_sink(queue_, buffer_))));
  const char* source = R"(kernel void invert(global const uchar* in, global uchar* out) {
                            out[get_global_id(0)] = ~in[get_global_id(0)];
                          })";
  cl_program program =
      keep(clCreateProgramWithSource(context_, 1, &source, nullptr, nullptr), clReleaseProgram);
  ASSERT_EQ(clBuildProgram(program, 1, &device_, "", nullptr, nullptr), CL_SUCCESS);
  cl_kernel kernel = keep(clCreateKernel(program, "invert", nullptr), clReleaseKernel);
  clSetKernelArg(kernel, 0, sizeof(cl_mem), static_cast<void*>(&buffer_));
  buffer_ = make_buffer(context_, CL_MEM_WRITE_ONLY, kSize);
  clSetKernelArg(kernel, 1, sizeof(cl_mem), static_cast<void*>(&buffer_));
  ASSERT_EQ(clEnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &kSize, nullptr, 0, nullptr, nullptr),
            CL_SUCCESS);
  clFinish(queue_);
  std::vector<std::byte> inverted = contents();
  for (std::byte& byte : inverted) byte = ~byte;
  EXPECT_TRUE(same_bytes(inverted, scratch_.content()));
}

TEST_F(OpenCl, LoadsShareASinkAndWriteOnlyTheirRanges) {
  const auto sink = must(make_opencl_sink(queue_, buffer_));
  const File file = scratch_.open();
  const Load range = must(engine_.submit({{file, 5, 2'000'001, {*sink, 3}}}));
  const Load column = must(engine_.submit({{file, 1, 3, {*sink, 4'000'000}, {10'000, 500}}}));
  ASSERT_TRUE(range.wait() && column.wait());
  std::vector<std::byte> expected(old_.begin(), old_.end());
  std::copy_n(&scratch_.content()[5], 2'000'001, &expected[3]);
  for (size_t row = 0; row < 10'000; ++row)
    std::copy_n(&scratch_.content()[1 + row * 500], 3, &expected[4'000'000 + row * 3]);
  EXPECT_TRUE(same_bytes(contents(), expected));
  EXPECT_TRUE(fails(engine_.submit({{file, 0, kSize, {*sink, 1}}}), ErrorCode::OutOfRange));
}

TEST_F(OpenCl, WritesComeAfterTheQueuesEarlierCommands) {
  cl_command_queue_properties offered = 0;
  clGetDeviceInfo(device_, CL_DEVICE_QUEUE_PROPERTIES, sizeof offered, &offered, nullptr);
  for (cl_command_queue queue : {queue_, make_queue(offered & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)}) {
    cl_event go = make_user_event();
    ASSERT_EQ(clEnqueueWriteBuffer(queue, buffer_, CL_FALSE, 0, kSize, old_.data(), 1, &go, nullptr),
              CL_SUCCESS);
    const auto sink = must(make_opencl_sink(queue, buffer_));
    const Load load = submit(*sink);
    EXPECT_FALSE(load.wait_for(100ms));
    clSetUserEventStatus(go, CL_COMPLETE);
    EXPECT_TRUE(load.wait());
    clFinish(queue);
    EXPECT_TRUE(same_bytes(contents(), scratch_.content()));
  }
}

TEST_F(OpenCl, AStalledQueueBoundsTheReadsAndStopsNoOtherLoad) {
  cl_event go = make_user_event();
  ASSERT_EQ(clEnqueueBarrierWithWaitList(queue_, 1, &go, nullptr), CL_SUCCESS);
  const auto sink = must(make_opencl_sink(queue_, buffer_));
  Load load = submit(*sink);
  Guarded memory(kSize, 1);
  EXPECT_TRUE(engine_.load(scratch_.open(), memory.destination()));
  EXPECT_FALSE(load.wait_for(300ms));
  load.cancel();
  EXPECT_FALSE(load.wait_for(50ms));
  clSetUserEventStatus(go, CL_COMPLETE);
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Cancelled));
  const std::vector<std::byte> at_the_fence = contents();
  const size_t written = std::transform_reduce(old_.begin(), old_.end(), at_the_fence.begin(), size_t{0},
                                               std::plus(), std::not_equal_to());
  EXPECT_GT(written, 0U);
  EXPECT_LE(written, kStaging);
  clFinish(queue_);
  EXPECT_TRUE(same_bytes(contents(), at_the_fence));
}

TEST_F(OpenCl, AWriteThatFailsFailsTheLoadAndTheNextWorks) {
  const auto sink = must(make_opencl_sink(queue_, buffer_));
  waits_until_failure = 5;
  const Load load = submit(*sink);
  EXPECT_TRUE(fails(load.wait(), ErrorCode::Io, {"OpenCL error -14"}));
  EXPECT_EQ(load.fence().state(), FenceState::Error);
  EXPECT_TRUE(submit(*sink).wait());
  EXPECT_TRUE(same_bytes(contents(), scratch_.content()));
}

TEST_F(OpenCl, AWaitThatIsRefusedDoesNotEndTheLoadBeforeItsWrites) {
  cl_event go = make_user_event();
  ASSERT_EQ(clEnqueueBarrierWithWaitList(queue_, 1, &go, nullptr), CL_SUCCESS);
  const auto sink = must(make_opencl_sink(queue_, buffer_));
  waits_are_refused = true;
  const Load load = submit(*sink);
  EXPECT_FALSE(load.wait_for(300ms));
  clSetUserEventStatus(go, CL_COMPLETE);
  EXPECT_TRUE(fails(load.wait(), ErrorCode::OutOfResources));
  waits_are_refused = false;
}

TEST_F(OpenCl, WrongHandlesAreNamed) {
  const auto refuses = [](cl_command_queue queue, cl_mem buffer, const char* word) {
    return fails(make_opencl_sink(queue, buffer), ErrorCode::InvalidArgument, {word});
  };
  EXPECT_TRUE(refuses(nullptr, buffer_, "queue"));
  EXPECT_TRUE(refuses(queue_, nullptr, "not a buffer"));
  EXPECT_TRUE(refuses(queue_, make_buffer(make_context(), CL_MEM_READ_WRITE, 1), "contexts"));
  EXPECT_TRUE(refuses(queue_, make_buffer(context_, CL_MEM_HOST_NO_ACCESS, 1), "CL_MEM_HOST_NO_ACCESS"));
}

}  // namespace
}  // namespace weightlift::testing
