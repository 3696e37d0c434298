#include "common/failure.h"
#include "machine/device_memory.h"

#ifdef WEIGHTLIFT_HAS_CUDA
#include <algorithm>
#include <array>

#include <weightlift/cuda.h>

#include "common/cuda_driver.h"

namespace weightlift::machine {
namespace {

struct WholeCudaDriver : detail::CudaDriver {
  WEIGHTLIFT_IMPORT(cuDeviceGet);
  WEIGHTLIFT_IMPORT(cuDeviceGetName);
  WEIGHTLIFT_IMPORT(cuDevicePrimaryCtxRetain);
  WEIGHTLIFT_IMPORT(cuDevicePrimaryCtxRelease);
  WEIGHTLIFT_IMPORT(cuCtxSetCurrent);
  WEIGHTLIFT_IMPORT(cuMemAlloc);
  WEIGHTLIFT_IMPORT(cuMemFree);
  WEIGHTLIFT_IMPORT(cuMemcpyDtoH);
};

// For the thread that made it.
class CudaMemory final : public DeviceMemory {
 public:
  explicit CudaMemory(uint64_t size) {
    detail::or_throw(cuda_.start());
    detail::or_throw(cuda_.check(cuda_.cuDeviceGet(&device_, 0), "find a GPU"));
    CUcontext context = nullptr;
    detail::or_throw(cuda_.check(cuda_.cuDevicePrimaryCtxRetain(&context, device_), "open the GPU"));
    context_.reset(context, [this](CUcontext) { cuda_.cuDevicePrimaryCtxRelease(device_); });
    detail::or_throw(cuda_.check(cuda_.cuCtxSetCurrent(context), "open the GPU"));
    detail::or_throw(
        cuda_.check(cuda_.cuMemAlloc(&address_, std::max<size_t>(size, 1)), "allocate on the GPU"));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    memory_.reset(reinterpret_cast<void*>(address_), [this](void*) { cuda_.cuMemFree(address_); });
    sink_ = detail::or_throw(make_cuda_sink(memory_.get(), size));
  }

  std::string device_name() const override {
    std::array<char, 256> name{};
    cuda_.cuDeviceGetName(name.data(), name.size() - 1, device_);
    return name.data();
  }

  Sink& sink() override { return *sink_; }

  void write(std::span<const std::byte> bytes) override {
    detail::or_throw(cuda_.check(cuda_.cuMemcpyHtoDAsync(address_, bytes.data(), bytes.size(), nullptr),
                                 "copy to the GPU"));
    detail::or_throw(cuda_.check(cuda_.cuStreamSynchronize(nullptr), "copy to the GPU"));
  }

  void read(uint64_t offset, std::span<std::byte> into) override {
    detail::or_throw(
        cuda_.check(cuda_.cuMemcpyDtoH(into.data(), address_ + offset, into.size()), "copy from the GPU"));
  }

  std::shared_ptr<void> pin(std::span<std::byte> memory) override {
    detail::or_throw(cuda_.check(cuda_.cuMemHostRegister(memory.data(), memory.size(), 0), "pin memory"));
    return {memory.data(), cuda_.cuMemHostUnregister};
  }

 private:
  WholeCudaDriver cuda_;
  CUdevice device_ = 0;
  CUdeviceptr address_ = 0;
  std::shared_ptr<void> context_;
  std::shared_ptr<void> memory_;
  std::unique_ptr<Sink> sink_;
};

}  // namespace

std::unique_ptr<DeviceMemory> allocate_cuda(uint64_t size) { return std::make_unique<CudaMemory>(size); }

}  // namespace weightlift::machine
#else
namespace weightlift::machine {

std::unique_ptr<DeviceMemory> allocate_cuda(uint64_t /*size*/) {
  throw detail::Failure({ErrorCode::Unsupported,
                         "this build has no CUDA sink: build again where the CUDA toolkit is installed"});
}

}  // namespace weightlift::machine
#endif
