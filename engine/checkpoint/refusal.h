#pragma once

// Parsers check nearly every value, so inside this library a failure is thrown. Each public call catches it.

#include <cerrno>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <weightlift/result.h>

namespace weightlift::detail::checkpoint {

class Refusal : public std::exception {
 public:
  explicit Refusal(Error error) : error_(std::move(error)) {}
  const char* what() const noexcept override { return error_.message(); }
  const Error& error() const { return error_; }

 private:
  Error error_;
};

[[noreturn]] void throw_refusal(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void refuse(ErrorCode code, fmt::format_string<const Arguments&...> format,
                         const Arguments&... arguments) {
  throw_refusal(code, format, fmt::make_format_args(arguments...));
}

// `cause` is a clause.
[[noreturn]] void refuse_damaged(std::string_view file, std::string_view cause);
[[noreturn]] void refuse_cut_short(std::string_view file, uint64_t size, uint64_t needed, bool at_least);
[[noreturn]] void refuse_over_limit(std::string_view file, std::string_view what, uint64_t limit);

// Text from a file, in quotes, and short enough for a message.
std::string quote(std::string_view text);

template <typename T>
T or_refuse(Result<T> result) {
  if (!result) throw Refusal(result.error());
  return std::move(*result);
}

template <typename Body>
auto catch_refusal(const Body& body) noexcept -> Result<decltype(body())> {
  try {
    return body();
  } catch (const Refusal& refusal) {
    return refusal.error();
  } catch (const std::exception&) {
    return Error(ErrorCode::OutOfResources, "out of memory", ENOMEM);
  }
}

}  // namespace weightlift::detail::checkpoint
