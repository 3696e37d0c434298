#include "file/blocking_read.h"

#include <unistd.h>

#include <algorithm>
#include <new>

#include "base/errors.h"
#include "base/retry.h"
#include "file/open_file.h"

namespace weightlift::detail {

Error read_error(const OpenFile& file, const FailedRead& read) {
  if (read.error == 0) {
    return make_error(
        ErrorCode::Truncated, 0,
        FMT_COMPILE("'{}' has no byte at offset {}, though it had {} bytes when it was opened: it "
                    "shrank, so load it again once nothing is writing to it"),
        file.name, read.offset, file.size);
  }
  const bool was_replaced = read.error == ESTALE || read.error == ENOENT || read.error == ENOTDIR;
  const bool ran_out = is_out_of_descriptors(read.error);
  if (file.is_parked() && (was_replaced || ran_out || read.error == EACCES || read.error == EPERM)) {
    return make_error(
        ran_out ? ErrorCode::OutOfResources : ErrorCode::Io, read.error,
        FMT_COMPILE("'{}' was closed to save descriptors, and can't be opened again ({}): {}"), file.name,
        was_replaced ? "it has been replaced, changed or removed" : describe(read.error),
        was_replaced ? "open the model again" : "raise the limit (ulimit -n) before opening it");
  }
  return make_error(ErrorCode::Io, read.error,
                    FMT_COMPILE("can't read {} bytes of '{}' at offset {} ({}): {}"), read.length, file.name,
                    read.offset, describe(read.error),
                    read.error == EFAULT   ? "give a destination that is mapped and writable"
                    : read.error == EINVAL ? "try the auto cache policy, and a descriptor without O_DIRECT"
                                           : "check the storage");
}

BytesRead read_at_least(int fd, uint64_t offset, std::byte* into, size_t most, size_t least) {
  size_t done = 0;
  for (uint32_t attempts = 1; done < least; ++attempts) {
    const ssize_t count = pread(fd, into + done, most - done, static_cast<off_t>(offset + done));
    const int error = count < 0 ? errno : 0;
    if (count > 0) {
      done += static_cast<size_t>(count);
      attempts = 0;
    } else if (!is_transient(error) || attempts == kMostAttempts) {
      return {done, error};
    } else {
      pause_after(attempts);
    }
  }
  return {done};
}

BlockMemory allocate_blocks(size_t size, uint64_t block) {
  // Whole pages: after a fork, a write to a neighbour on the heap could take a shared one away from the read.
  const uint64_t unit = std::max<uint64_t>(block, page_bytes());
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<size_t>(unit), static_cast<size_t>(align_up(size, unit))) != 0)
    throw std::bad_alloc();
  return {static_cast<std::byte*>(memory), &std::free};
}

}  // namespace weightlift::detail
