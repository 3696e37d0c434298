#pragma once

// Fills the page cache at the drive's speed. A buffered read can't: reads that overlap in time look random to
// the kernel, which then caches small pages. But a fault in a mapping that has MADV_HUGEPAGE reads two whole
// huge pages, however many threads fault at once. All of these may block, and none raises a signal.

#include <cstddef>
#include <cstdint>
#include <span>

namespace weightlift::detail {

// Whether faults can read huge pages here.
bool faults_read_huge_pages();

// Starts to read the pages of a range of a mapping, and no others. They are cached as small pages.
void start_reading_exactly(std::span<std::byte> mapped);

// Brings a range of a file into the cache, through a mapping of its own. It says nothing of failures, which
// are for the read that follows to find. Without `by_faults`, it only starts to read, as above.
void fetch_into_cache(int fd, uint64_t offset, size_t length, bool by_faults);

// Faults in `mapped`, which shows the file `fd` from `offset`. It answers as a pread would: with a count that
// may be short, 0 at the end of the file, or a negated errno.
int32_t make_resident(int fd, uint64_t offset, std::span<std::byte> mapped);

}  // namespace weightlift::detail
