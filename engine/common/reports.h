#pragma once

// For the libraries that sum up several loads in one report.

#include <algorithm>

#include <weightlift/report.h>

namespace weightlift::detail {

// Loads may overlap, so the sums of their times can pass the time that all took. Their waits are left out: a
// load that reads ahead waits on purpose.
inline void add_work(Report& total, const Report& part) {
  for (uint64_t Report::* count :
       {&Report::bytes, &Report::bytes_in_place, &Report::bytes_staged, &Report::bytes_buffered,
        &Report::bytes_mapped, &Report::bytes_read, &Report::requests}) {
    total.*count += part.*count;
  }
  total.largest_request_bytes = std::max(total.largest_request_bytes, part.largest_request_bytes);
  for (double Report::* time :
       {&Report::storage_seconds, &Report::fault_seconds, &Report::copy_seconds, &Report::sink_seconds}) {
    total.*time += part.*time;
  }
}

// Takes what `part` says of how it was read, and those of its fallbacks that are new.
inline void add_ways(Report& total, const Report& part) {
  total.queue = part.queue;
  if (!part.storage.empty()) {
    total.storage = part.storage;
    total.way = part.way;
    total.why_way = part.why_way;
  }
  if (!part.why_staged.empty()) total.why_staged = part.why_staged;
  if (part.huge_pages) total.huge_pages = part.huge_pages;
  for (const std::string& fallback : part.fallbacks) {
    if (std::find(total.fallbacks.begin(), total.fallbacks.end(), fallback) == total.fallbacks.end())
      total.fallbacks.push_back(fallback);
  }
}

}  // namespace weightlift::detail
