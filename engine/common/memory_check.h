#pragma once

// Whether a load would get the process killed. The kernel lets an allocation succeed that the machine or a
// cgroup can't back, and kills the process that then fills it.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "common/memory_room.h"

namespace weightlift::detail {

inline bool fits_in(uint64_t room, uint64_t size) {
  constexpr uint64_t kStagingAndThreads = 48 << 20;
  const uint64_t page_tables = size / 512;
  return size <= room && page_tables + std::min(size, kStagingAndThreads) <= room - size;
}

// ZFS gives its cache back on demand, but the kernel doesn't count that as available.
inline uint64_t bytes_in_zfs_cache() {
  Lines statistics("/proc/spl/kstat/zfs/arcstats");
  for (std::string_view line; !(line = statistics.next()).empty();) {
    if (line.starts_with("size ")) return std::strtoull(&line[line.rfind(' ')], nullptr, 10);
  }
  return 0;
}

inline uint64_t free_swap() { return number_in("/proc/meminfo", "SwapFree:").value_or(0) << 10U; }

// As memory_of_cgroup(), with the swap that the cgroup may still use as part of its room.
inline std::optional<CgroupMemory> memory_and_swap_of_cgroup(const std::string& folder, bool is_v2) {
  std::optional<CgroupMemory> memory = memory_of_cgroup(folder, is_v2);
  if (!memory) return memory;
  const std::string stat = folder + "/memory.stat";
  // Version 1 limits the sum of memory and swap.
  const uint64_t allowed =
      is_v2 ? number_in(folder + "/memory.swap.max", "").value_or(UINT64_MAX)
            : number_in(stat, "hierarchical_memsw_limit ").value_or(UINT64_MAX) - memory->limit;
  const uint64_t used =
      (is_v2 ? number_in(folder + "/memory.swap.current", "") : number_in(stat, "total_swap ")).value_or(0);
  memory->room += std::min(free_swap(), allowed - std::min(allowed, used));
  return memory;
}

// The cgroup that has no room to load `size` bytes, if there is one.
inline std::optional<CgroupMemory> cgroup_too_small_for(uint64_t size) {
  const std::optional<CgroupMemory> cgroup = tightest_cgroup<memory_and_swap_of_cgroup>();
  return cgroup && !fits_in(cgroup->room, size) ? cgroup : std::nullopt;
}

// The machine's room, if that is too little to load `size` bytes.
inline std::optional<uint64_t> machine_too_small_for(uint64_t size) {
  const std::optional<uint64_t> available = machine_memory_room();
  if (!available) return std::nullopt;
  const uint64_t room = *available + free_swap() + bytes_in_zfs_cache();
  return fits_in(room, size) ? std::nullopt : std::optional(room);
}

}  // namespace weightlift::detail
