#pragma once

// For the libraries that sum up several loads in one report.

#include <algorithm>

#include <weightlift/report.h>

namespace weightlift::detail {

inline void add_bytes(Report& total, const Report& part) {
  for (uint64_t Report::* count : {&Report::bytes, &Report::bytes_in_place, &Report::bytes_staged,
                                   &Report::bytes_buffered, &Report::bytes_read}) {
    total.*count += part.*count;
  }
}

// Takes the queue of `part`, and those of its fallbacks that are new.
inline void add_ways(Report& total, const Report& part) {
  total.queue = part.queue;
  for (const std::string& fallback : part.fallbacks) {
    if (std::find(total.fallbacks.begin(), total.fallbacks.end(), fallback) == total.fallbacks.end())
      total.fallbacks.push_back(fallback);
  }
}

}  // namespace weightlift::detail
