#pragma once

// How much more memory the machine and its cgroups would give this process.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "common/lines.h"

namespace weightlift::detail {

// The number on the first line of a file that starts with `key`.
[[gnu::cold]] inline std::optional<uint64_t> number_in(const std::string& path, std::string_view key) {
  Lines lines(path.c_str());
  for (std::string_view line; !(line = lines.next()).empty();) {
    if (!line.starts_with(key)) continue;
    const char* digits = line.data() + key.size();
    char* end = nullptr;
    const uint64_t number = std::strtoull(digits, &end, 10);
    if (end != digits) return number;
  }
  return std::nullopt;
}

struct CgroupMemory {
  uint64_t limit = 0;
  uint64_t room = 0;  // The limit, less what can't be reclaimed without swapping.
};

[[gnu::cold]] inline std::optional<CgroupMemory> memory_of_cgroup(const std::string& folder, bool is_v2) {
  const std::string stat = folder + "/memory.stat";
  const auto limit =
      is_v2 ? number_in(folder + "/memory.max", "") : number_in(stat, "hierarchical_memory_limit ");
  if (!limit) return std::nullopt;
  const uint64_t used = number_in(stat, is_v2 ? "anon " : "total_rss ").value_or(0) +
                        number_in(stat, is_v2 ? "shmem " : "total_shmem ").value_or(0);
  return CgroupMemory{*limit, *limit - std::min(*limit, used)};
}

// Of this process's cgroup and its ancestors, v1 or v2, the one with the least room. Empty if none shows a
// limit. `MemoryOf` measures one cgroup.
template <auto MemoryOf = memory_of_cgroup>
[[gnu::cold]] std::optional<CgroupMemory> tightest_cgroup() {
  std::optional<CgroupMemory> tightest;
  Lines memberships("/proc/self/cgroup");
  for (std::string_view line; !(line = memberships.next()).empty();) {
    const bool is_v2 = line.starts_with("0::/");
    if (!is_v2 && line.find(":memory:/") == std::string_view::npos) continue;
    // A container may see its own cgroup as the root, and then the other folders aren't there.
    for (std::string_view group = line.substr(line.find('/'));; group = group.substr(0, group.rfind('/'))) {
      const std::optional<CgroupMemory> found =
          MemoryOf(std::string(is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory").append(group), is_v2);
      if (found && (!tightest || found->room < tightest->room)) tightest = found;
      if (group.size() <= 1) break;
    }
  }
  return tightest;
}

// What the machine could give without swapping. Empty if /proc is hidden.
[[gnu::cold]] inline std::optional<uint64_t> machine_memory_room() {
  const std::optional<uint64_t> kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  return kibibytes ? std::optional(*kibibytes << 10U) : std::nullopt;
}

// The less of the machine's room and the cgroup's.
[[gnu::cold]] inline std::optional<uint64_t> memory_room() {
  const std::optional<uint64_t> machine = machine_memory_room();
  const std::optional<CgroupMemory> cgroup = tightest_cgroup();
  return cgroup && machine ? std::min(*machine, cgroup->room) : machine;
}

}  // namespace weightlift::detail
