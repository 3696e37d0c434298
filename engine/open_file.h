#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include <weightlift/file.h>

#include "alignment.h"

namespace weightlift::detail {

// What lies behind a File: descriptors for direct and for buffered reads. These must be separate open file
// descriptions, because O_DIRECT belongs to the description and dup() shares it. Either may be missing.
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
  int direct_fd = -1;
  int buffered_fd = -1;       // Also negative while our own O_DIRECT is on the only descriptor.
  std::string why_no_direct;  // A clause with the remedy, when direct_fd is negative.

  // The errno with which the file refused a well-formed direct read, or 0. Later loads don't try again.
  int direct_refusal() const { return direct_refusal_.load(); }
  // Records that, and takes our own O_DIRECT off the descriptor.
  void give_up_direct(int error);

  // Whether buffered reads need give_up_direct() first.
  bool flag_is_ours() const { return flag_set_by_ != 0; }
  // The descriptor for buffered reads as things stand, or a negative number.
  int current_buffered_fd() const {
    return flag_is_ours() && direct_refusal() != 0 ? direct_fd : buffered_fd;
  }

 private:
  Result<void> inspect(int fd);
  UniqueFd reopen(const std::string& path, int flags) const;
  void use_direct(UniqueFd fd, int error);
  void set_direct_flag(int fd);
  void clear_direct_flag() const;

  dev_t device_ = 0;
  ino_t inode_ = 0;
  UniqueFd adopted_;
  UniqueFd own_direct_;
  UniqueFd own_buffered_;
  pid_t flag_set_by_ = 0;
  std::atomic<int> direct_refusal_ = 0;
};

}  // namespace weightlift::detail
