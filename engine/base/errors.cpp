#include "base/errors.h"

#include <cerrno>
#include <cstring>

namespace weightlift::detail {

const char* describe(int error) noexcept {
  return std::strerror(error);  // NOLINT(concurrency-mt-unsafe): safe in glibc, bionic and musl.
}

Error forked() noexcept {
  return {ErrorCode::Forked,
          "this engine or load belongs to the parent process: make a new engine after fork"};
}

Error cancelled() noexcept { return {ErrorCode::Cancelled, "the load was cancelled", ECANCELED}; }

Error cannot_start_thread(int error) noexcept {
  return make_error(
      ErrorCode::OutOfResources, error,
      FMT_COMPILE("can't start a thread for the engine ({}): raise the limit on threads (ulimit -u)"),
      describe(error));
}

Error bad_alignment(uint64_t alignment) noexcept {
  return make_error(ErrorCode::InvalidArgument, 0, FMT_COMPILE("the alignment is {}: use a power of two"),
                    alignment);
}

}  // namespace weightlift::detail
