#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <weightlift/buffer.h>

namespace weightlift::python {

class Arena;

// An allocation that holds tensors which were read together. Freeing them one by one costs about as much as
// reading them did, and most callers drop either none or all. So it is split among them only when it is told
// to.
class SharedAllocation {
 public:
  SharedAllocation(Buffer whole, std::vector<Extent> extents)
      : whole_(std::move(whole)), extents_(std::move(extents)), is_dropped_(extents_.size()) {}

  std::span<std::byte> bytes_of(size_t part) const {
    return {data_ + extents_[part].offset, static_cast<size_t>(extents_[part].length)};
  }

  // True if this is the first part that waits to be freed.
  bool drop(size_t part) noexcept;
  // Frees the parts that were dropped, and from now on each as it is. No load may be filling it.
  void split() noexcept;

 private:
  Buffer whole_;  // Until it is split.
  std::byte* data_ = whole_.data();
  std::vector<Extent> extents_;
  std::vector<bool> is_dropped_;
  bool has_dropped_ = false;
  std::vector<Buffer> parts_;  // Once it is split.
};

// The memory of one tensor. Python sees it as a writable buffer, which the tensor keeps alive. Destroy it
// with the GIL.
class Memory {
 public:
  explicit Memory(Buffer buffer, bool is_mapped = false)
      : buffer_(std::move(buffer)), is_mapped_(is_mapped) {}
  Memory(Buffer buffer, std::weak_ptr<Arena> arena) : buffer_(std::move(buffer)), arena_(std::move(arena)) {}
  Memory(std::shared_ptr<SharedAllocation> shared, size_t part, std::weak_ptr<Arena> arena)
      : shared_(std::move(shared)), part_(part), arena_(std::move(arena)) {}
  Memory(Memory&&) noexcept = default;
  Memory& operator=(Memory&&) = delete;
  ~Memory();

  std::span<std::byte> bytes() {
    return shared_ ? shared_->bytes_of(part_) : std::span(buffer_.data(), buffer_.size());
  }
  // For a load into memory that was made from a buffer of its own.
  Buffer& buffer() { return buffer_; }

  // If it lies in a mapping, puts a copy in its place, so that it no longer depends on the file. Nothing may
  // be writing to it or to its neighbours in the mapping.
  void leave_mapping();

 private:
  Buffer buffer_;
  bool is_mapped_ = false;
  std::shared_ptr<SharedAllocation> shared_;
  size_t part_ = 0;
  std::weak_ptr<Arena> arena_;  // Which may want it back.
};

// Memory for tensors that are made one at a time. Faulting in new memory costs more than filling it, above
// all in small pages. So small tensors share huge pages, which another core faults in beforehand, and the
// memory of a few that were dropped is used again. The GIL guards it.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Not for a load, which would hide all of the allocation from forked children, with the tensors made
  // before.
  Memory allocate(size_t size);
  // Splits it once others have come after it, unless it is gone by then.
  void split_later(const std::shared_ptr<SharedAllocation>& shared) noexcept;

 private:
  Buffer cut_from_slab(size_t size);
  void fault_in_ahead();

  size_t bytes_made_ = 0;
  Buffer slab_;                          // What is left of it.
  std::shared_ptr<Buffer> slab_anchor_;  // An empty part, which keeps all of it mapped.
  std::byte* faulted_up_to_ = nullptr;
  std::array<std::weak_ptr<SharedAllocation>, 2> unsplit_;  // The latest is last.
};

}  // namespace weightlift::python
