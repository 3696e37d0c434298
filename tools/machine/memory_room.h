#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weightlift::machine {

struct CgroupMemory {
  uint64_t limit = 0;
  uint64_t room = 0;  // The limit, less what can't be reclaimed without swapping.
};

// Of this process's cgroup and its ancestors, v1 or v2, the one with the least room. Empty if none shows a
// limit.
std::optional<CgroupMemory> tightest_cgroup();

// What the machine, and the cgroup if there is one, could give this process.
uint64_t available_memory();

// In bytes, the size after `key` in a file like /proc/meminfo.
uint64_t kibibytes_in(const char* path, const std::string& key);

}  // namespace weightlift::machine
