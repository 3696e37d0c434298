#pragma once

#include <sys/resource.h>

#include <cstdint>

namespace weightlift::detail {

// The process's limit on a resource such as RLIMIT_NOFILE. UINT64_MAX if it has none, or may not ask.
inline uint64_t soft_limit(int resource) {
  rlimit limit{};
  const bool is_limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return is_limited ? limit.rlim_cur : UINT64_MAX;
}

}  // namespace weightlift::detail
