// Takes the place of uring_queue.cpp in builds that must not, or can't, call io_uring.

#include "queue/read_queue.h"

namespace weightlift::detail {

Result<std::unique_ptr<ReadQueue>> make_uring_queue(uint32_t /*depth*/, Doorbell& /*doorbell*/) {
#ifdef WEIGHTLIFT_ANDROID_POLICY
  return Error(ErrorCode::Unsupported, "io_uring is left out of Android builds: calling it kills an app");
#else
  return Error(ErrorCode::Unsupported, "io_uring is not in this build: install liburing and build again");
#endif
}

}  // namespace weightlift::detail
