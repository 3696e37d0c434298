#pragma once

// Unlike the core, the benchmarks report failure by throwing: a measurement that went wrong is of no use.

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <weightlift/result.h>

namespace weightlift::bench {

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return std::move(*result);
}

// Throws "can't <action>: <errno's text>" unless `succeeded`.
inline void require(bool succeeded, const char* action, const std::string& path) {
  if (succeeded) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string("can't ") + action + " '" + path + "'");
}

}  // namespace weightlift::bench
