#pragma once

#include <cstddef>
#include <deque>
#include <memory>

#include <weightlift/buffer.h>

namespace weightlift::python {

class Arena;

// The memory of one tensor. Python sees it as a writable buffer, which the tensor keeps alive.
class Memory {
 public:
  explicit Memory(Buffer buffer, std::weak_ptr<Arena> arena = {})
      : buffer_(std::move(buffer)), arena_(std::move(arena)) {}
  Memory(Memory&&) noexcept = default;
  Memory& operator=(Memory&&) = delete;
  ~Memory();

  Buffer& buffer() { return buffer_; }

 private:
  Buffer buffer_;
  std::weak_ptr<Arena> arena_;  // Which may want it back.
};

// Memory for tensors that are made one at a time. Faulting in new memory costs more than filling it, above
// all in small pages. So small tensors share huge pages, which another core faults in beforehand, and the
// memory of a few that were dropped is used again. The GIL guards it.
//
// Give a load such memory as a plain pointer. A load into a Buffer hides all of its allocation from forked
// children, and that would include the tensors that were made before.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  Memory allocate(size_t size);
  void take_back(Buffer buffer) noexcept;

 private:
  Buffer cut_from_slab(size_t size);
  void fault_in_ahead();

  size_t bytes_made_ = 0;
  Buffer slab_;                          // What is left of it.
  std::shared_ptr<Buffer> slab_anchor_;  // An empty part, which keeps all of it mapped.
  std::byte* faulted_up_to_ = nullptr;
  std::deque<Buffer> spares_;  // The latest is last.
  size_t spare_bytes_ = 0;
};

}  // namespace weightlift::python
