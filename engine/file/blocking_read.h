#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <weightlift/result.h>

namespace weightlift::detail {

class OpenFile;

// A read that gave no bytes.
struct FailedRead {
  uint64_t offset = 0;
  uint64_t length = 0;
  int error = 0;  // An errno, or 0 if the file ended.
};

// The error that a user sees for it.
Error read_error(const OpenFile& file, const FailedRead& read);

// What read_at_least() got.
struct BytesRead {
  size_t count = 0;
  int error = 0;  // If there are too few: an errno, or 0 if the file ended.
};

// Calls pread for up to `most` bytes until `least` have come. It repeats a call that fails transiently.
BytesRead read_at_least(int fd, uint64_t offset, std::byte* into, size_t most, size_t least);

// Heap memory that a direct read can fill. `size` is a multiple of `block`. Throws if there is none.
using BlockMemory = std::unique_ptr<std::byte, decltype(&std::free)>;
BlockMemory allocate_blocks(size_t size, uint64_t block);

}  // namespace weightlift::detail
