#include "simulation/simulated_storage.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/access.h"
#include "file/open_file.h"
#include "simulation/imaginary_file.h"

namespace weightlift::testing {

KnownFile SimulatedStorage::add_file(const SimulatedFile& file) {
  const File made = imaginary_file(files_.size(), file.content.size(), file.device);
  detail::OpenFile& open = *detail::Access::open_file(made);
  open.storage.block = file.block;
  open.storage.seeks = file.seeks;
  open.storage.is_remote = file.seeks != detail::Seeks::Cheap;
  if (!file.has_direct) open.own.direct = -1;
  if (!file.has_buffered) open.own.buffered = -1;
  files_.push_back(file);
  return {made, file.content};
}

const SimulatedFile& SimulatedStorage::file(int fd) const { return files_.at(file_of(fd)); }

bool SimulatedStorage::stalls(uint64_t device) {
  const auto answers = faults_.stalls_after.find(device);
  if (answers == faults_.stalls_after.end()) return false;
  if (answers->second == 0) return true;
  --answers->second;
  return false;
}

int32_t SimulatedStorage::read(const detail::Request& request, bool on_ring) {
  const SimulatedFile& file = this->file(request.fd);
  if (faults_.every_read_fails != 0) return -faults_.every_read_fails;
  if (on_ring && faults_.ring_reads_fail != 0) return -faults_.ring_reads_fail;
  const uint64_t size = file.shrunk_to.value_or(file.content.size());
  if (request.offset >= size) return 0;
  if (request.direct) {
    if (file.direct_error != 0 || file.direct_reads_nothing) return -file.direct_error;
    const uint64_t address = detail::address_of(request.address);
    const bool aligned = (request.offset | request.length) % file.block == 0 && address % 4096 == 0;
    if (file.checks_alignment && !aligned) return -EINVAL;
    const auto holds_it = [&](Bytes range) {
      return address - detail::address_of(range.data()) < range.size();
    };
    if (std::any_of(faults_.unpinnable.begin(), faults_.unpinnable.end(), holds_it)) return -EFAULT;
  }

  const size_t available = static_cast<size_t>(std::min<uint64_t>(request.length, size - request.offset));
  size_t count = std::min(available, file.longest_reply);
  if (faults_.hiccup_one_in != 0 && dice_.one_in(faults_.hiccup_one_in)) {
    if (dice_.one_in(2)) return -dice_.among({EINTR, EAGAIN});
    count = dice_.between(1, count);
  }
  if (file.bad_offset && *file.bad_offset - request.offset < count) return -EIO;
  // As the kernel does when a direct read crosses the end of the file.
  if (request.direct && available < request.length) std::memset(request.address, 0, request.length);
  std::memcpy(request.address, &file.content[request.offset], count);
  return static_cast<int32_t>(count);
}

}  // namespace weightlift::testing
