#include "machine/memory_room.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace weightlift::machine {
namespace {

// The number after `key` in a file of keys and numbers, or with no key, the one at its start.
std::optional<uint64_t> number_in(const std::filesystem::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::optional<CgroupMemory> read_cgroup(const std::filesystem::path& folder, bool is_v2) {
  const std::filesystem::path stat = folder / "memory.stat";
  const auto limit = is_v2 ? number_in(folder / "memory.max") : number_in(stat, "hierarchical_memory_limit");
  if (!limit) return std::nullopt;
  const uint64_t used = number_in(stat, is_v2 ? "anon" : "total_rss").value_or(0) +
                        number_in(stat, is_v2 ? "shmem" : "total_shmem").value_or(0);
  return CgroupMemory{*limit, *limit - std::min(*limit, used)};
}

}  // namespace

std::optional<CgroupMemory> tightest_cgroup() {
  std::optional<CgroupMemory> tightest;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const bool is_v2 = line.starts_with("0::/");
    if (!is_v2 && line.find(":memory:/") == std::string::npos) continue;
    const std::filesystem::path root = is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    // A container may see its own cgroup as the root, and then the other folders aren't there.
    for (std::filesystem::path group = line.substr(line.find('/'));; group = group.parent_path()) {
      const std::optional<CgroupMemory> found = read_cgroup(root / group.relative_path(), is_v2);
      if (found && (!tightest || found->room < tightest->room)) tightest = found;
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

uint64_t available_memory() {
  const std::optional<CgroupMemory> cgroup = tightest_cgroup();
  return std::min(kibibytes_in("/proc/meminfo", "MemAvailable:"), cgroup ? cgroup->room : UINT64_MAX);
}

uint64_t kibibytes_in(const char* path, const std::string& key) {
  const std::optional<uint64_t> kibibytes = number_in(path, key);
  if (!kibibytes) throw std::runtime_error(std::string("can't learn about memory from '") + path + "'");
  return *kibibytes << 10U;
}

}  // namespace weightlift::machine
