#pragma once

#include <cstdint>
#include <memory>

#include <weightlift/buffer.h>
#include <weightlift/file.h>

#include "file/cache_probe.h"

namespace weightlift::testing {

// A file whose descriptors no real file has.
File imaginary_file(size_t number, uint64_t size, uint64_t device = 0);
// It shows zeros, until simulated reads put the bytes where real faults would.
Buffer imaginary_mapping(const File& file);
// The number of the imaginary file that `fd` belongs to.
size_t file_of(int fd);

// Says that the bytes from `begin` to `end` are cached, and no others.
std::unique_ptr<detail::CacheProbe> imaginary_probe(uint64_t begin, uint64_t end);

}  // namespace weightlift::testing
