#pragma once

// A model may have more shards than the process may have descriptors. So when those run short, a file is
// *parked*: it keeps none, and whoever reads it takes a *lease*, which is the same file opened again. The
// process keeps the latest few leases open, since on a mount each new descriptor may start a download.

#include <climits>
#include <memory>

#include "file/open_file.h"

namespace weightlift::detail {

// What a parked file has in place of descriptors. No kernel gives out these numbers, so a call that is made
// without a lease fails, and can't read some other file.
inline constexpr Descriptors kParkedDescriptors{.direct = INT_MAX - 1, .buffered = INT_MAX};

// Whether a descriptor that has just been opened shows that the process has used three quarters of its own.
// The kernel always gives out the lowest free number.
bool are_descriptors_short(int fd);

// Opens a file, and parks it if descriptors are short. It waits a while for one if there is none.
Result<std::shared_ptr<OpenFile>> open_or_park(const std::string& path);
// For the destructor of any file.
void forget_parking(const OpenFile& file);

struct Lease {
  std::shared_ptr<OpenFile> file;
  int error = 0;  // An errno if there is no file: ESTALE if the path no longer means the same bytes.
};

// For a parked file. Both may wait for the storage, and the second for a free descriptor too.
Lease try_lease(const OpenFile& parked) noexcept;
Lease wait_for_lease(const OpenFile& parked) noexcept;

}  // namespace weightlift::detail
