#include "memory/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <mutex>

#include "base/alignment.h"
#include "base/errors.h"

namespace weightlift::detail {
namespace {

constexpr uint64_t kHugePageBytes = 2 << 20;

}  // namespace

Error cannot_allocate(uint64_t size) {
  return make_error(ErrorCode::OutOfResources, ENOMEM,
                    FMT_COMPILE("can't allocate {} bytes: free some memory, or load a smaller part"), size);
}

Result<std::shared_ptr<HostMemory>> HostMemory::allocate(uint64_t size, uint64_t alignment) {
  if (!fits(size, alignment, std::numeric_limits<size_t>::max() / 2)) return cannot_allocate(size);
  auto memory = std::make_shared<HostMemory>();

  if (size < kHugePageBytes) {
    void* data = nullptr;
    if (posix_memalign(&data, std::max(static_cast<size_t>(alignment), alignof(std::max_align_t)),
                       std::max<size_t>(static_cast<size_t>(size), 1)) != 0) {
      return cannot_allocate(size);
    }
    memory->data_ = static_cast<std::byte*>(data);
    return memory;
  }

  // Only an aligned range gets huge pages, so map more and trim both ends.
  const auto slack = static_cast<size_t>(std::max(alignment, kHugePageBytes));
  const auto kept = static_cast<size_t>(align_up(size, page_bytes()));
  void* mapping = mmap(nullptr, kept + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return cannot_allocate(size);
  const auto lead = static_cast<size_t>(padding(address_of(mapping), slack));
  memory->data_ = static_cast<std::byte*>(mapping) + lead;
  memory->mapped_bytes_ = kept;
  if (lead > 0) munmap(mapping, lead);
  munmap(memory->data_ + kept, slack - lead);
  madvise(memory->data_, kept, MADV_HUGEPAGE);  // A refusal only makes loads slower.
  return memory;
}

Result<std::shared_ptr<HostMemory>> HostMemory::map(Kind kind, int mapped, uint64_t size, UniqueFd handle) {
  if (size > std::numeric_limits<size_t>::max() / 2) return cannot_allocate(size);
  auto memory = std::make_shared<HostMemory>();
  const auto length = static_cast<size_t>(size);
  void* mapping = size > 0 ? mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0) : nullptr;
  if (mapping == MAP_FAILED) {
    const int error = errno;
    if (error == ENOMEM) return cannot_allocate(size);
    return make_error(
        error == EACCES || error == EPERM ? ErrorCode::PermissionDenied : ErrorCode::Unsupported, error,
        FMT_COMPILE("can't map the {} for writing ({}): give one that is open for reading and "
                    "writing, and is neither sealed nor protected"),
        kind == Kind::DmaBuf ? "dma-buf" : "memfd", describe(error));
  }
  memory->kind_ = kind;
  memory->handle_ = std::move(handle);
  memory->data_ = static_cast<std::byte*>(mapping);
  memory->mapped_bytes_ = length;
  if (kind == Kind::Memfd) madvise(mapping, length, MADV_HUGEPAGE);  // Few systems give a memfd huge pages.
  return memory;
}

HostMemory::~HostMemory() {
  if (mapped_bytes_ == 0) {
    std::free(data_);
  } else if (!lost_in_fork()) {
    munmap(data_, mapped_bytes_);
  }
}

void HostMemory::discard(std::byte* data, size_t size) const {
  const auto lead = static_cast<size_t>(padding(address_of(data), page_bytes()));
  if (!is_private_mapping() || lead >= size || lost_in_fork()) return;
  madvise(data + lead, static_cast<size_t>(align_down(size - lead, page_bytes())), MADV_DONTNEED);
}

void HostMemory::hide_from_children() {
  if (!is_private_mapping()) return;
  const std::lock_guard lock(lock_);
  if (hiders_++ > 0) return;
  hidden_by_.store(getpid());
  madvise(data_, mapped_bytes_, MADV_DONTFORK);
}

void HostMemory::show_to_children() {
  if (!is_private_mapping()) return;
  const std::lock_guard lock(lock_);
  if (--hiders_ > 0) return;
  madvise(data_, mapped_bytes_, MADV_DOFORK);
  hidden_by_.store(0);
}

bool HostMemory::lost_in_fork() const {
  const pid_t hider = hidden_by_.load();
  return hider != 0 && hider != getpid();
}

}  // namespace weightlift::detail
