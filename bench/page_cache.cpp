#include "page_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

namespace weightlift::bench {
namespace {

uint64_t page_bytes() { return static_cast<uint64_t>(sysconf(_SC_PAGESIZE)); }

std::optional<double> ask_mincore(int fd, uint64_t offset, uint64_t size) {
  std::vector<unsigned char> pages(static_cast<size_t>((size + page_bytes() - 1) / page_bytes()));
  void* mapping =
      mmap(nullptr, static_cast<size_t>(size), PROT_NONE, MAP_PRIVATE, fd, static_cast<off_t>(offset));
  if (mapping == MAP_FAILED) return std::nullopt;
  const int result = mincore(mapping, static_cast<size_t>(size), pages.data());
  munmap(mapping, static_cast<size_t>(size));
  if (result != 0) return std::nullopt;
  const auto cached = std::count_if(pages.begin(), pages.end(), [](unsigned state) { return state & 1U; });
  return static_cast<double>(cached) / static_cast<double>(pages.size());
}

long blocks_read() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock;
}

// A read that misses fetches its page, so each is waited for and dropped again.
std::optional<double> sample_with_reads(int fd, uint64_t size) {
  constexpr uint64_t kSamples = 40;
  posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
  double hits = 0;
  for (uint64_t sample = 0; sample < kSamples; ++sample) {
    const auto offset =
        static_cast<off_t>(size * (2 * sample + 1) / (2 * kSamples) / page_bytes() * page_bytes());
    char byte = 0;
    const iovec one_byte{&byte, 1};
    const long blocks_before = blocks_read();
    const bool answered = preadv2(fd, &one_byte, 1, offset, RWF_NOWAIT) == 1;
    if (answered && blocks_read() == blocks_before) {  // A fast drive can answer before the call returns.
      ++hits;
      continue;
    }
    if ((!answered && errno != EAGAIN) || pread(fd, &byte, 1, offset) != 1) return std::nullopt;
    posix_fadvise(fd, offset, static_cast<off_t>(page_bytes()), POSIX_FADV_DONTNEED);
  }
  return hits / kSamples;
}

}  // namespace

std::optional<double> cached_share(int fd, uint64_t size) {
  const uint64_t far_past_the_end =
      (static_cast<uint64_t>(lseek(fd, 0, SEEK_END)) / page_bytes() + (1 << 18)) * page_bytes();
  const bool honest = ask_mincore(fd, far_past_the_end, 1) == 0.0;
  return honest ? ask_mincore(fd, 0, size) : sample_with_reads(fd, size);
}

}  // namespace weightlift::bench
