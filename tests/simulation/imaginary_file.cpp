#include "simulation/imaginary_file.h"

#include <string>

#include "base/access.h"
#include "file/open_file.h"
#include "memory/buffer_part.h"
#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

// File n has the descriptors kFirstFd + 2n (buffered) and the next (direct).
constexpr int kFirstFd = 1 << 30;

class RangeProbe final : public detail::CacheProbe {
 public:
  RangeProbe(uint64_t begin, uint64_t end) : begin_(begin), end_(end) {}
  bool is_cached(uint64_t begin, uint64_t end) override { return begin >= begin_ && end <= end_; }

 private:
  uint64_t begin_;
  uint64_t end_;
};

}  // namespace

File imaginary_file(size_t number, uint64_t size, uint64_t device) {
  const int fd = kFirstFd + static_cast<int>(2 * number);
  auto open = std::make_shared<detail::OpenFile>();
  open->name = "file" + std::to_string(number);
  open->size = size;
  open->device = device;
  open->version.inode = number + 1;
  open->own = {.direct = fd + 1, .buffered = fd};
  open->why_no_direct = "it is simulated so";
  return detail::Access::make<File>(open, uint64_t{0}, size);
}

Buffer imaginary_mapping(const File& file) {
  const detail::FileVersion& version = detail::Access::open_file(file)->version;
  const Buffer zeros = must(Buffer::allocate_memfd(file.size()));
  const auto memory =
      detail::HostMemory::map_file(zeros.fd(), {version.filesystem, version.inode, 0}, file.size());
  return detail::Access::make<Buffer>(
      std::make_shared<detail::BufferPart>(memory, memory->data(), zeros.size()));
}

size_t file_of(int fd) { return static_cast<size_t>((fd - kFirstFd) / 2); }

std::unique_ptr<detail::CacheProbe> imaginary_probe(uint64_t begin, uint64_t end) {
  return std::make_unique<RangeProbe>(begin, end);
}

}  // namespace weightlift::testing
