#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include <weightlift/file.h>

#include "base/alignment.h"
#include "base/fork_safe_lock.h"

namespace weightlift::detail {

// In place of an errno: a direct read succeeded, and its bytes were wrong.
inline constexpr int kWrongBytes = -1;

// What a file can be read through. One of the two may be negative, which means that there is none.
struct Descriptors {
  int direct = -1;
  int buffered = -1;
};

// What a File points to. O_DIRECT belongs to an open file description, and dup() shares that, so direct
// and buffered reads need one each. Where the file can't be opened again there is only the caller's.
class OpenFile {
 public:
  static Result<std::shared_ptr<OpenFile>> from_path(std::string path);
  // `owner` holds `fd` if it is ours to close, and is empty if it is borrowed.
  static Result<std::shared_ptr<OpenFile>> from_descriptor(int fd, UniqueFd owner,
                                                           const AdoptOptions& options);

  OpenFile() = default;
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  // Set once, before the file is shared.
  std::string name;
  uint64_t size = 0;
  uint64_t block = kBlockBytes;
  uint64_t device = 0;  // Equal for the files of one filesystem. For a block device, its own number.
  bool is_fuse = false;
  bool may_be_fuse = false;   // Also true where overlayfs may hide FUSE.
  Descriptors own;            // Descriptions whose flags nobody else can change, if there are any.
  std::string why_no_direct;  // A clause with the remedy, for when descriptors() has no direct one.

  // Whether it may be on FUSE, and its direct reads have yet to be seen to deliver the right bytes.
  std::atomic<bool> direct_in_doubt = false;
  // Whether mincore told the truth about it when a cache probe last checked.
  mutable std::atomic<bool> mincore_was_honest = false;

  // What to read from now. The flags of the caller's description may change, so each load asks again.
  Descriptors descriptors();

  // A direct load needs readahead off, or reading a head would fill the page cache. A buffered load is up to
  // three times faster with it on. The latest load decides, and the caller's own description is left alone.
  void set_readahead(bool on) const;

  // The errno with which the file refused a well-formed direct read, kWrongBytes, or 0. Later loads don't try
  // again.
  int direct_refusal() const { return direct_refusal_.load(); }
  // Records such a refusal. If we set O_DIRECT on the caller's description, it clears the flag again.
  void give_up_direct(int error);
  // Whether give_up_direct() would make buffered reads possible.
  bool flag_is_ours() const { return flag_set_by_.load() != 0; }

 private:
  Result<void> inspect(int fd);
  UniqueFd reopen(const std::string& path, int flags) const;
  void open_direct(const std::string& path);
  void clear_direct_flag() const;

  dev_t filesystem_ = 0;
  ino_t inode_ = 0;
  UniqueFd adopted_;
  UniqueFd own_direct_;
  UniqueFd own_buffered_;
  int shared_fd_ = -1;
  bool may_set_direct_ = false;
  ForkSafeLock flag_lock_;
  std::atomic<pid_t> flag_set_by_ = 0;
  std::atomic<int> direct_refusal_ = 0;
};

}  // namespace weightlift::detail
