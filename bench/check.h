#pragma once

// Unlike the core, the benchmarks report failure by throwing: a measurement that went wrong is of no use.

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <span>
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

inline void must_succeed(const Result<void>& result) {
  if (!result) throw std::runtime_error(result.error().message());
}

// Throws "can't <action>: <errno's text>" unless `succeeded`.
inline void require(bool succeeded, const char* action, const std::string& path) {
  if (succeeded) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string("can't ") + action + " '" + path + "'");
}

// The one failure that is never just noted.
struct WrongBytes : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void read_exactly(int fd, std::span<std::byte> into, uint64_t offset, const std::string& path) {
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(fd, into.data(), into.size(), static_cast<off_t>(offset)));
    require(count >= 0, "read", path);
    if (count == 0) throw WrongBytes("'" + path + "' shrank: see that nothing writes to it");
    into = into.subspan(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
}

}  // namespace weightlift::bench
