#pragma once

#include <sys/stat.h>

#include <cstdint>

namespace weightlift::detail {

inline constexpr const char* kFilesystemRefuses =
    "its filesystem has no direct I/O for it: keep it on one that has, such as ext4, XFS or f2fs";

// What a file's storage makes of direct reads, as far as that can be learned without trying one.
struct Storage {
  static Storage examine(int fd, const struct stat& status);

  uint64_t block = 0;
  // Set if direct reads would be refused, or would pass through the page cache in silence. It is a clause
  // with the cause and the remedy.
  const char* why_no_direct = nullptr;
  // True on FUSE, and when the filesystem can't be identified. On FUSE a direct read may report success and
  // write nothing, and io_uring makes its submitter wait for the daemon.
  bool is_fuse = false;
  // True on overlayfs when no drive beneath it has named an alignment, so that FUSE may lie beneath.
  bool may_hide_fuse = false;
};

}  // namespace weightlift::detail
