#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <weightlift/export.h>

namespace weightlift {

/// Later releases may add codes at the end.
enum class ErrorCode {
  InvalidArgument = 1,  ///< The call can't be right: a folder, a closed descriptor, an option out of range.
  NotFound,             ///< There is no such file, device or tensor.
  PermissionDenied,     ///< The file or device exists, and this process may not use it.
  OutOfRange,           ///< A range overflows, or doesn't fit its file or its destination.
  Unsupported,          ///< A queue, a cache policy or a device's library was asked for, and can't be had.
  Truncated,            ///< The file ended before the bytes asked for.
  Io,                   ///< The storage or a device failed.
  OutOfResources,       ///< No memory, descriptor or thread was left.
  Cancelled,            ///< The load was cancelled, or its engine was destroyed.
  Forked,               ///< The object belongs to the process that this one was forked from.
  FenceFailed,          ///< A fence that the load waited for ended in an error, or can't be watched.
  InvalidFormat,   ///< The file is no checkpoint, or a damaged one, or of a kind or size that can't be read.
  DigestMismatch,  ///< The bytes don't have the digest that was expected.
};

/// Why a call failed. Cheap to copy.
class WEIGHTLIFT_EXPORT Error {
 public:
  Error(ErrorCode code, std::string_view message, int system_errno = 0) noexcept;
  // Not inline, which keeps every function that returns a Result small.
  Error(const Error& other) noexcept;
  Error& operator=(const Error& other) noexcept;
  Error(Error&& other) noexcept;
  Error& operator=(Error&& other) noexcept;
  ~Error();

  ErrorCode code() const noexcept { return code_; }
  /// The errno behind the failure, or 0.
  int system_errno() const noexcept { return system_errno_; }
  /// The cause and the remedy, for people: the wording may change. File names appear byte for byte, so
  /// escape it before it reaches a terminal. Valid while a copy of this error lives.
  const char* message() const noexcept;

 private:
  ErrorCode code_;
  int system_errno_;
  std::shared_ptr<const std::string> message_;
};

/// A value or an error. Test it first: asking for the side that it doesn't hold is undefined.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) noexcept : state_(std::in_place_index<1>, std::move(error)) {}

  bool ok() const noexcept { return state_.index() == 0; }
  explicit operator bool() const noexcept { return ok(); }

  T* operator->() noexcept { return std::get_if<0>(&state_); }
  const T* operator->() const noexcept { return std::get_if<0>(&state_); }
  T& operator*() & noexcept { return *operator->(); }
  const T& operator*() const& noexcept { return *operator->(); }
  /// By value, so that `for (auto& part : *buffer.split(parts))` doesn't dangle.
  T operator*() && { return std::move(*operator->()); }

  const Error& error() const noexcept { return *std::get_if<1>(&state_); }

 private:
  std::variant<T, Error> state_;
};

/// Success (`return {};`) or an error.
template <>
class [[nodiscard]] Result<void> {
 public:
  Result() noexcept = default;
  Result(Error error) noexcept : error_(std::move(error)) {}

  bool ok() const noexcept { return !error_.has_value(); }
  explicit operator bool() const noexcept { return ok(); }

  const Error& error() const noexcept { return *error_; }

 private:
  std::optional<Error> error_;
};

}  // namespace weightlift
