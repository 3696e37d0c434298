#pragma once

#include <cerrno>
#include <exception>

#include <fmt/compile.h>
#include <weightlift/result.h>

namespace weightlift::adapters {

// Runs `body`, and turns the standard library's failure to allocate into an error.
template <typename Body>
auto without_throwing(const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return Error(ErrorCode::OutOfResources, "out of memory", ENOMEM);
  }
}

// `format` is a FMT_COMPILE string.
template <typename Format, typename... Arguments>
Error failure(ErrorCode code, const Format& format, const Arguments&... arguments) noexcept {
  return without_throwing([&] { return Error(code, fmt::format(format, arguments...)); });
}

}  // namespace weightlift::adapters
