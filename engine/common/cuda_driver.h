#pragma once

#include <cuda.h>

#include "common/dynamic_library.h"
#include "common/failure.h"

namespace weightlift::detail {

// What the sink needs of CUDA's driver.
struct CudaDriver : DynamicLibrary {
  CudaDriver() : DynamicLibrary("libcuda.so.1") {}

  Result<void> start() const {
    if (absent()) return Error(ErrorCode::Unsupported, "can't open libcuda.so.1: install NVIDIA's driver");
    if (missing() != nullptr) {
      return make_error(ErrorCode::Unsupported, 0,
                        FMT_COMPILE("NVIDIA's driver lacks {}: install a newer one"), missing());
    }
    const CUresult status = cuInit(0);
    if (status == CUDA_SUCCESS) return {};
    return make_error(ErrorCode::Unsupported, 0,
                      FMT_COMPILE("can't start CUDA ({}): check nvidia-smi, and CUDA_VISIBLE_DEVICES"),
                      describe(status));
  }

  // `action` follows "can't".
  Result<void> check(CUresult status, const char* action) const noexcept {
    if (status == CUDA_SUCCESS) return {};
    const bool exhausted = status == CUDA_ERROR_OUT_OF_MEMORY;
    return make_error(exhausted ? ErrorCode::OutOfResources : ErrorCode::Io, 0,
                      FMT_COMPILE("can't {} (CUDA: {}): {}"), action, describe(status),
                      exhausted ? "free some of the GPU's memory, or load a smaller part"
                                : "check the stream, and the work that came before on this GPU");
  }

  const char* describe(CUresult status) const {
    const char* text = nullptr;
    return cuGetErrorString(status, &text) == CUDA_SUCCESS ? text : "unknown error";
  }

  WEIGHTLIFT_IMPORT(cuInit);
  WEIGHTLIFT_IMPORT(cuGetErrorString);
  WEIGHTLIFT_IMPORT(cuCtxPushCurrent);
  WEIGHTLIFT_IMPORT(cuCtxPopCurrent);
  WEIGHTLIFT_IMPORT(cuThreadExchangeStreamCaptureMode);
  WEIGHTLIFT_IMPORT(cuPointerGetAttribute);
  WEIGHTLIFT_IMPORT(cuMemHostRegister);
  WEIGHTLIFT_IMPORT(cuMemHostUnregister);
  WEIGHTLIFT_IMPORT(cuMemcpyHtoDAsync);
  WEIGHTLIFT_IMPORT(cuStreamGetCtx);
  WEIGHTLIFT_IMPORT(cuStreamSynchronize);
  WEIGHTLIFT_IMPORT(cuEventCreate);
  WEIGHTLIFT_IMPORT(cuEventRecord);
  WEIGHTLIFT_IMPORT(cuEventSynchronize);
  WEIGHTLIFT_IMPORT(cuEventDestroy);
};

}  // namespace weightlift::detail
