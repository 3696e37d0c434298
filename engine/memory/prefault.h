#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace weightlift::detail {

// Whether the page at `data` has been faulted in. False if the kernel won't say.
bool is_resident(std::byte* data);

// Faults in memory that is about to be overwritten, and may overwrite it.
void prefault(std::byte* data, size_t size);

// Gives a huge page to the 2 MiB of a memfd that are mapped at `page`, and keeps their bytes. Few systems do
// that by themselves. The kernel refuses before Linux 6.1, or while a read has some of them pinned.
void make_huge(std::byte* page);

// The fewest bytes that faults_in_huge_pages() can judge.
inline constexpr size_t kFewestBytesToJudgePages = 256 << 10;
// Faults in one page in the middle of memory that is about to be overwritten, and tells whether others came
// with it.
bool faults_in_huge_pages(std::byte* data, size_t size);

// All that is done to a chunk's destination before its read.
struct Prefault {
  // Returns whether the pages are huge, if it `judges`.
  std::optional<bool> run() const;

  std::span<std::byte> memory;
  // In a memfd: all that the load may write around `memory`. Huge pages that start in `memory` and end within
  // this are made.
  std::span<std::byte> memfd{};
  bool judges = false;  // That takes mincore.
};

}  // namespace weightlift::detail
