#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <weightlift/result.h>
#include <weightlift/unique_fd.h>

#include "base/fork_safe_lock.h"

namespace weightlift::detail {

// One allocation that the CPU can address.
class HostMemory {
 public:
  enum class Kind {
    Private,
    Memfd,
    DmaBuf,   // Mapped through its own descriptor. The kernel can't pin such memory for a direct read.
    Udmabuf,  // Mapped through its memfd.
    File,     // A private mapping of one.
  };

  // The byte of a file that a mapping shows at its start.
  struct Origin {
    uint64_t filesystem = 0;
    uint64_t inode = 0;
    uint64_t offset = 0;

    bool operator==(const Origin&) const = default;
  };

  // Huge pages, or the heap when it is smaller than one. A direct read into scattered small pages is split
  // into many requests, and faulting them in costs more CPU than the read. `alignment` is a power of two.
  static Result<std::shared_ptr<HostMemory>> allocate(uint64_t size, uint64_t alignment);

  // Maps `size` bytes of `mapped`, which may be `handle` itself, and keeps `handle`.
  static Result<std::shared_ptr<HostMemory>> map(Kind kind, int mapped, uint64_t size, UniqueFd handle);

  // Maps `size` bytes, at least one, of the file `fd` from `origin`, which is on a page. Gives null and sets
  // errno if it can't.
  static std::shared_ptr<HostMemory> map_file(int fd, Origin origin, uint64_t size);

  HostMemory() = default;
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory();

  std::byte* data() const { return data_; }
  Kind kind() const { return kind_; }
  const Origin& origin() const { return origin_; }
  int fd() const { return handle_.get(); }
  // For a handle that can be made only after the mapping.
  void keep(UniqueFd handle) { handle_ = std::move(handle); }

  // These give pages back to the system, and do nothing for the heap or shared memory. The first gives all,
  // and the memory may be used again. The second gives the whole pages within a range that won't be.
  void discard() const;
  void discard_for_good(std::byte* data, size_t size);

  // A fork during a direct read can corrupt private memory, so it is kept from children between these two
  // calls, which nest. It is shown again afterwards so that forked workers inherit loaded tensors.
  void hide_from_children();
  void show_to_children();

  // Whether this process was forked while the memory was hidden. The addresses may mean something else here.
  bool lost_in_fork() const;

 private:
  bool is_private_mapping() const { return kind_ == Kind::Private && mapped_bytes_ != 0; }

  Kind kind_ = Kind::Private;
  UniqueFd handle_;
  Origin origin_;
  std::byte* data_ = nullptr;
  size_t mapped_bytes_ = 0;            // 0 for the heap.
  ForkSafeLock lock_;                  // For the next three.
  uint64_t holes_begin_ = UINT64_MAX;  // The offsets between which huge pages have been discarded in part.
  uint64_t holes_end_ = 0;
  size_t hiders_ = 0;
  std::atomic<pid_t> hidden_by_ = 0;
};

Error cannot_allocate(uint64_t size);

}  // namespace weightlift::detail
