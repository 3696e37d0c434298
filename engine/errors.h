#pragma once

#include <cstdint>
#include <exception>

#include <fmt/compile.h>
#include <weightlift/result.h>

namespace weightlift::detail {

// The text for an errno.
const char* describe(int error) noexcept;

Error out_of_memory() noexcept;
Error forked() noexcept;
Error cancelled() noexcept;
Error cannot_start_thread(int error) noexcept;
Error bad_alignment(uint64_t alignment) noexcept;

// Runs `body`, and turns the standard library's failure to allocate into an error.
template <typename Body>
auto catch_allocation(const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return out_of_memory();
  }
}

// `format` is a FMT_COMPILE string, which keeps fmt's 100 KB of run-time formatting out of the library.
template <typename Format, typename... Arguments>
[[gnu::cold]] Error make_error(ErrorCode code, int error, const Format& format,
                               const Arguments&... arguments) noexcept {
  return catch_allocation([&] { return Error(code, fmt::format(format, arguments...), error); });
}

}  // namespace weightlift::detail
