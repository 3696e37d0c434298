// The calls that map a file. They lie apart, so that a program without mappings doesn't link them.

#include <sys/mman.h>

#include <cerrno>

#include <weightlift/engine.h>

#include "base/access.h"
#include "base/errors.h"
#include "file/blocking_read.h"
#include "file/page_cache.h"
#include "file/parking.h"
#include "memory/buffer_part.h"

namespace weightlift {
namespace {

Error cannot_map(const File& file, int error) {
  const bool lacks_room = error == ENOMEM;
  return detail::make_error(
      lacks_room ? ErrorCode::OutOfResources : ErrorCode::Unsupported, error,
      FMT_COMPILE("can't map {} bytes of '{}' ({}): {}"), file.size(), file.name(), detail::describe(error),
      lacks_room ? "map a smaller part, or raise the limits on address space (ulimit -v, -d) and on mappings "
                   "(vm.max_map_count)"
                 : "load it into memory instead");
}

}  // namespace

Result<Buffer> Buffer::map(const File& file) noexcept {
  using namespace detail;
  if (file.size() == 0) return Buffer();
  return without_throwing([&]() -> Result<Buffer> {
    const OpenFile& open = *Access::open_file(file);
    const uint64_t base = Access::base(file);
    const Lease lease = open.is_parked() ? wait_for_lease(open) : Lease();
    if (lease.error != 0) return read_error(open, {base, file.size(), lease.error});

    const uint64_t lead = base % page_bytes();
    const std::shared_ptr<HostMemory> memory =
        HostMemory::map_file((lease.file ? *lease.file : open).any_descriptor(),
                             {open.version.filesystem, open.version.inode, base - lead}, lead + file.size());
    if (!memory) return cannot_map(file, errno);
    const auto size = static_cast<size_t>(file.size());
    if (faults_read_huge_pages()) madvise(memory->data(), static_cast<size_t>(lead) + size, MADV_HUGEPAGE);
    return Buffer(std::make_shared<BufferPart>(memory, memory->data() + lead, size));
  });
}

Result<Mapped> Engine::map(const File& file, const LoadOptions& options) noexcept {
  return detail::without_throwing([&]() -> Result<Mapped> {
    Result<Buffer> buffer = Buffer::map(file);
    if (!buffer) return buffer.error();
    Result<Load> load = submit({{file, 0, file.size(), Destination::in_mapping(*buffer)}}, options);
    if (!load) return load.error();
    return Mapped{std::move(*buffer), std::move(*load)};
  });
}

}  // namespace weightlift
