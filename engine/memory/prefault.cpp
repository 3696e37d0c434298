#include "memory/prefault.h"

#include <sys/mman.h>

#include "base/alignment.h"
#include "base/kernel.h"

namespace weightlift::detail {

bool is_resident(std::byte* data) {
  unsigned char state = 0;
  return mincore(data - address_of(data) % page_bytes(), 1, &state) == 0 && (state & 1U) != 0;
}

void prefault(std::byte* data, size_t size) {
  const auto lead = static_cast<size_t>(address_of(data) % page_bytes());
  if (madvise(data - lead, size + lead, kernel::kPopulateWrite) == 0) return;
  // A kernel that knows the advice accepts it for no bytes. Then this memory can't be populated, and is left
  // for the read to deal with. An older kernel needs a fault for each page.
  if (madvise(data - lead, 0, kernel::kPopulateWrite) == 0) return;
  for (size_t at = 0; at < size; at += kBlockBytes) data[at] = {};
}

}  // namespace weightlift::detail
