#include "handles.h"

namespace weightlift::c {
namespace {

// The error for when not even an error can be allocated. Only its address and its tag are ever read.
alignas(weightlift_error) constexpr Tag kNoMemory = Tag::Error;

bool is_allocated(const weightlift_error* error) { return is_valid(error) && error != out_of_memory(); }

}  // namespace

weightlift_error* out_of_memory() noexcept {
  return reinterpret_cast<weightlift_error*>(const_cast<Tag*>(&kNoMemory));
}

weightlift_error* to_c(const Error& error) noexcept {
  auto* made = new (std::nothrow) weightlift_error{{}, error};
  return made != nullptr ? made : out_of_memory();
}

Result<void> from_c(weightlift_error* error) noexcept {
  if (error == nullptr) return {};
  const Error converted(static_cast<ErrorCode>(weightlift_error_code(error)), weightlift_error_message(error),
                        weightlift_error_system_errno(error));
  weightlift_error_destroy(error);
  return converted;
}

}  // namespace weightlift::c

using namespace weightlift;
using namespace weightlift::c;

const char* weightlift_version() { return version(); }

weightlift_error* weightlift_error_create(int32_t code, const char* message, int system_errno) {
  if (code < WEIGHTLIFT_ERROR_INVALID_ARGUMENT || code > WEIGHTLIFT_ERROR_DIGEST_MISMATCH ||
      message == nullptr) {
    return to_c(detail::make_error(
        ErrorCode::InvalidArgument, 0,
        FMT_COMPILE("an error needs a WEIGHTLIFT_ERROR_ code and a message, not {} and {}"), code,
        message != nullptr ? message : "NULL"));
  }
  return to_c(Error(static_cast<ErrorCode>(code), message, system_errno));
}

int32_t weightlift_error_code(const weightlift_error* error) {
  if (error == nullptr) return WEIGHTLIFT_OK;
  if (error == out_of_memory()) return WEIGHTLIFT_ERROR_OUT_OF_RESOURCES;
  return is_valid(error) ? static_cast<int32_t>(error->error.code()) : WEIGHTLIFT_ERROR_INVALID_ARGUMENT;
}

int weightlift_error_system_errno(const weightlift_error* error) {
  if (error == out_of_memory()) return ENOMEM;
  return is_valid(error) ? error->error.system_errno() : 0;
}

const char* weightlift_error_message(const weightlift_error* error) {
  if (error == nullptr) return "";
  if (error == out_of_memory()) return "out of memory";
  return is_valid(error) ? error->error.message() : "that is no weightlift_error";
}

void weightlift_error_destroy(weightlift_error* error) {
  if (is_allocated(error)) delete error;
}
