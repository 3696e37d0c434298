#include "file/direct_check.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>

#include "memory/host_memory.h"
#include "schedule/fallback.h"

namespace weightlift::detail {
namespace {

constexpr uint64_t kWidestCheck = 512 << 10;
// Under Cache::Auto. To look on would be slower than to do without direct reads.
constexpr uint64_t kMostZeros = 4 << 20;

bool is_in_doubt(const Job& job, size_t source) {
  return job.routes[source].direct && job.batch.files[source]->direct_in_doubt.load();
}

// Reads at least `least` bytes. Otherwise it gives false, and the result is a negated errno, or 0 at the end.
bool read_at_least(Request& read, uint64_t least) {
  uint32_t done = 0;
  for (uint32_t attempts = 1; done < least; ++attempts) {
    const ssize_t count =
        pread(read.fd, read.address + done, read.length - done, static_cast<off_t>(read.offset + done));
    read.result = count < 0 ? -errno : 0;
    if (count > 0) {
      done += static_cast<uint32_t>(count);
      attempts = 0;
    } else if (!is_passing(-read.result) || attempts == kMostAttempts) {
      return false;
    } else if (attempts > kQuickAttempts) {
      std::this_thread::sleep_for(kPause);
    }
  }
  read.result = static_cast<int32_t>(done);
  return true;
}

// Compares some of the bytes [begin, end), and gives the offset at which it stopped. `first` and `second`
// hold the blocks around them.
uint64_t compare_reads(Job& job, size_t source, uint64_t begin, uint64_t end, std::byte* first,
                       std::byte* second) {
  OpenFile& file = *job.batch.files[source];
  const Descriptors descriptors = job.descriptors[source];
  const uint64_t start = align_down(begin, file.block);
  const auto lead = static_cast<size_t>(begin - start);
  Request direct{.fd = descriptors.direct,
                 .direct = true,
                 .offset = start,
                 .address = second,
                 .length = static_cast<uint32_t>(align_up(end, file.block) - start)};
  Request reference{.fd = descriptors.buffered,
                    .offset = begin,
                    .address = first + lead,
                    .length = static_cast<uint32_t>(end - begin)};
  if (descriptors.buffered < 0) {  // Then two direct reads must agree.
    reference = direct;
    reference.address = first;
  }

  const auto size_read = [&](Request& read) -> size_t {
    const uint64_t before = begin - read.offset;
    if (read_at_least(read, before + 1))
      return static_cast<size_t>(std::min(static_cast<uint64_t>(read.result) - before, end - begin));
    after_failed_check(job, source, read);
    return 0;
  };
  const size_t known = size_read(reference);
  // Whatever the direct read leaves alone is then wrong.
  std::transform(first + lead, first + lead + known, second + lead, [](std::byte byte) { return ~byte; });
  const size_t compared = known > 0 ? std::min(known, size_read(direct)) : 0;

  if (std::memcmp(first + lead, second + lead, compared) != 0) {
    file.give_up_direct(kWrongBytes);
    refresh_routes(job, source);
  } else if (std::any_of(first + lead, first + lead + compared,
                         [&](std::byte byte) { return byte != std::byte{} || reference.direct; })) {
    // Zeros prove nothing, since they are also what a daemon's unfilled reply holds.
    file.direct_in_doubt.store(false);
  }
  return begin + compared;
}

}  // namespace

bool needs_direct_check(const Job& job) {
  for (size_t source = 0; source < job.routes.size(); ++source) {
    if (is_in_doubt(job, source)) return true;
  }
  return false;
}

// If all that the job wants is zeros, the doubt remains, but those reads have been seen to be right.
Result<void> check_direct_reads(Job& job) {
  uint64_t block = kBlockBytes;
  for (const auto& file : job.batch.files) block = std::max(block, file->block);
  const uint64_t half = std::max(kWidestCheck, block);
  const auto memory = HostMemory::allocate(2 * half, block);
  if (!memory) return memory.error();
  std::byte* first = (*memory)->data();

  uint64_t width = block;
  uint64_t zeros = 0;
  for (const Span& span : job.batch.spans) {
    for (uint64_t offset = span.offset; offset < span.end() && is_in_doubt(job, span.source);) {
      if (job.failed()) return {};
      if (job.cancel_requested.load()) return cancelled();
      const uint64_t end = std::min(span.end(), align_down(offset, block) + width);
      const uint64_t begin =
          std::exchange(offset, compare_reads(job, span.source, offset, end, first, first + half));
      zeros = is_in_doubt(job, span.source) ? zeros + offset - begin : 0;
      if (zeros >= kMostZeros && job.options.cache == Cache::Auto)
        leave_direct(job, span.source, 0, "its direct reads can't be checked on bytes that are all zeros");
      width = zeros > 0 ? std::min(2 * width, half) : block;
    }
  }
  return {};
}

}  // namespace weightlift::detail
