#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "check.h"
#include "modes/modes.h"

namespace weightlift::bench {

// Memory as malloc gives it where huge pages must be asked for: small pages, from 16 bytes into one.
class SmallPages {
 public:
  explicit SmallPages(uint64_t bytes) : size_(static_cast<size_t>(bytes)) {
    const size_t mapped = kLead + size_;
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "map", "small pages");
    mapping_.reset(start, [mapped](void* mapping) { munmap(mapping, mapped); });
    madvise(start, mapped, MADV_NOHUGEPAGE);
  }

  Memory memory() const { return std::span(static_cast<std::byte*>(mapping_.get()) + kLead, size_); }

 private:
  static constexpr size_t kLead = 16;

  size_t size_;
  std::shared_ptr<void> mapping_;
};

}  // namespace weightlift::bench
