#include "arguments.h"

using namespace weightlift;
using namespace weightlift::c;

weightlift_error* weightlift_fence_signaled(weightlift_fence** fence) {
  return make(fence, "fence", [] { return weightlift_fence{{}, Fence::signaled()}; });
}

weightlift_error* weightlift_fence_adopt(int fd, weightlift_fence** fence) {
  UniqueFd owned(fd);
  return make(fence, "fence", [&] { return weightlift_fence{{}, take(Fence::adopt(std::move(owned)))}; });
}

int32_t weightlift_fence_wait(const weightlift_fence* fence, int64_t timeout) {
  switch (is_valid(fence) ? fence->fence.wait(timeout_of(timeout)) : FenceState::Unknown) {
    case FenceState::Active:
      return WEIGHTLIFT_FENCE_ACTIVE;
    case FenceState::Signaled:
      return WEIGHTLIFT_FENCE_SIGNALED;
    case FenceState::Error:
      return WEIGHTLIFT_FENCE_ERROR;
    case FenceState::Unknown:
      break;
  }
  return WEIGHTLIFT_FENCE_UNKNOWN;
}

weightlift_error* weightlift_fence_fd(const weightlift_fence* fence, int* fd) {
  return guard([&] {
    given(fd, "fd") = -1;
    *fd = take(use(fence, "fence").fence.fd());
  });
}

void weightlift_fence_destroy(weightlift_fence* fence) { destroy(fence); }
