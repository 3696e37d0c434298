#pragma once

// How every library here makes an Error, and keeps exceptions from reaching its caller.

#include <cerrno>
#include <exception>
#include <new>
#include <stdexcept>
#include <system_error>
#include <utility>

#include <fmt/compile.h>
#include <weightlift/result.h>

#include "common/message.h"

namespace weightlift::detail {

// An Error on its way up through code that has too many checks to return each one.
class Failure : public std::exception {
 public:
  explicit Failure(Error error) noexcept : error_(std::move(error)) {}
  const char* what() const noexcept override { return error_.message(); }
  const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

inline Error out_of_memory() noexcept {
  return {ErrorCode::OutOfResources, "out of memory: free some, or load less at once", ENOMEM};
}

// The Error for the std::exception that is being handled. Call it only inside a catch block.
[[gnu::cold]] inline Error current_error() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.error();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::length_error&) {  // A container was asked for more than it could ever allocate.
    return out_of_memory();
  } catch (const std::system_error& error) {
    const int number = error.code().value();
    const bool ran_out = number == EAGAIN || number == ENOMEM || number == EMFILE || number == ENFILE;
    return {ran_out ? ErrorCode::OutOfResources : ErrorCode::Io, error.what(), number};
  } catch (const std::exception& error) {
    return {ErrorCode::Io, error.what()};
  }
}

// Runs `body`, which returns a Result or an Error, and returns what it throws as an error too.
template <typename Body>
auto without_throwing(const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return current_error();
  }
}

// As without_throwing(), for a body that returns a plain value.
template <typename Body>
auto result_of(const Body& body) noexcept {
  return without_throwing([&]() -> Result<decltype(body())> { return body(); });
}

// The other direction: the value of a result, or its error thrown as a Failure.
template <typename T>
T or_throw(Result<T> result) {
  if (!result) throw Failure(result.error());
  return std::move(*result);
}
inline void or_throw(const Result<void>& result) {
  if (!result) throw Failure(result.error());
}

[[gnu::cold, gnu::noinline]] inline Error error_saying(ErrorCode code, int system_errno,
                                                       std::string_view pattern,
                                                       std::initializer_list<Filling> fillings) noexcept {
  return without_throwing([&] { return Error(code, fill_in(pattern, fillings), system_errno); });
}

// `format` is a FMT_COMPILE string whose fields are plain "{}". `system_errno` is the errno behind the
// failure, or 0.
template <typename Format, typename... Arguments>
Error make_error(ErrorCode code, int system_errno, const Format& format,
                 const Arguments&... arguments) noexcept {
  return error_saying(code, system_errno, pattern_of<sizeof...(Arguments)>(format), {arguments...});
}

}  // namespace weightlift::detail
