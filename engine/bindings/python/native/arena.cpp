#include "arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/failure.h"
#include "helpers.h"

namespace weightlift::python {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kSlabBytes = 64 << 20;
constexpr size_t kFaultedAhead = 3 * kHugePage;
// Less than a page would pin a whole one. A quarter of a slab has huge pages of its own.
constexpr size_t kSmallestInSlab = 4096;
constexpr size_t kLargestInSlab = kSlabBytes / 4;
// A caller who wants less than this shouldn't wait for a huge page.
constexpr size_t kBytesBeforeFirstSlab = 1 << 20;
constexpr size_t kMostSpares = 16;
constexpr size_t kMostSpareBytes = 64 << 20;
constexpr int kPopulateWrite = 23;  // An madvise of Linux 5.14. Where it is refused, the copy faults.

size_t round_up(size_t number, size_t unit) { return (number + unit - 1) / unit * unit; }

// A tensor may have got the page meanwhile, so the write changes nothing. The advice alone would hold up
// every mmap in the process while a huge page is cleared. It is for where the write got only a small page.
void fault_in(std::byte* page) {
  __atomic_fetch_or(reinterpret_cast<volatile unsigned char*>(page), 0, __ATOMIC_RELAXED);
  madvise(page, kHugePage, kPopulateWrite);
}

// The memory of tensors that were dropped. All arenas share it, so that many open handles keep no more than
// one.
class Spares {
 public:
  // It is never destroyed, since a tensor may be dropped as the process exits.
  static Spares& all() {
    static auto* const spares = new Spares;
    return *spares;
  }

  // Empty if there is none of that size.
  Buffer take(size_t size) {
    const auto found = std::find_if(spares_.rbegin(), spares_.rend(),
                                    [&](const Spare& spare) { return spare.buffer.size() == size; });
    if (found == spares_.rend()) return {};
    Buffer buffer = std::move(found->buffer);
    spares_.erase(std::next(found).base());
    return buffer;
  }

  void keep(Buffer buffer, const Arena* owner) noexcept {
    if (buffer.size() > kMostSpareBytes) return;
    size_t bytes = buffer.size();
    for (const Spare& spare : spares_) bytes += spare.buffer.size();
    for (; spares_.size() == kMostSpares || bytes > kMostSpareBytes; spares_.erase(spares_.begin()))
      bytes -= spares_.front().buffer.size();
    spares_.push_back({std::move(buffer), owner});
  }

  void free_those_of(const Arena* owner) noexcept {
    std::erase_if(spares_, [&](const Spare& spare) { return spare.owner == owner; });
  }

 private:
  struct Spare {
    Buffer buffer;
    const Arena* owner;
  };

  Spares() { spares_.reserve(kMostSpares); }

  std::vector<Spare> spares_;  // The latest is last.
};

}  // namespace

bool SharedAllocation::drop(size_t part) noexcept {
  is_dropped_[part] = true;
  if (!parts_.empty()) parts_[part] = {};
  return parts_.empty() && !std::exchange(has_dropped_, true);
}

// If it fails, all stays until the last part is dropped.
void SharedAllocation::split() noexcept {
  Result<std::vector<Buffer>> parts = whole_.split(extents_);
  if (!parts) return;
  parts_ = std::move(*parts);
  for (size_t part = 0; part < parts_.size(); ++part) {
    if (is_dropped_[part]) parts_[part] = {};
  }
}

Memory::~Memory() {
  const std::shared_ptr<Arena> arena = arena_.lock();
  if (!shared_) {
    if (arena && buffer_.size() > 0) Spares::all().keep(std::move(buffer_), arena.get());
  } else if (shared_->drop(part_)) {
    arena ? arena->split_later(shared_) : shared_->split();
  }
}

void Memory::leave_mapping() {
  if (!std::exchange(is_mapped_, false)) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(buffer_.data()) % page;
  const size_t size = round_up(lead + buffer_.size(), page);
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) throw std::bad_alloc();
  std::memcpy(copy, buffer_.data() - lead, size);
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, buffer_.data() - lead) != MAP_FAILED) return;
  munmap(copy, size);
  throw std::bad_alloc();
}

Arena::~Arena() {
  Spares::all().free_those_of(this);
  for (size_t left = unsplit_.size(); left > 0; --left) split_later(nullptr);
}

void Arena::split_later(const std::shared_ptr<SharedAllocation>& shared) noexcept {
  if (const auto oldest = unsplit_.front().lock()) oldest->split();
  unsplit_ = {unsplit_.back(), shared};
}

Memory Arena::allocate(size_t size) {
  if (size < kSmallestInSlab) return Memory(detail::or_throw(Buffer::allocate(size, kAlignment)));
  Buffer buffer = Spares::all().take(size);
  if (buffer.size() == 0) {
    const bool shares = size <= kLargestInSlab && bytes_made_ > kBytesBeforeFirstSlab;
    bytes_made_ += size;
    buffer = shares ? cut_from_slab(size) : detail::or_throw(Buffer::allocate(size, kAlignment));
  }
  return {std::move(buffer), weak_from_this()};
}

Buffer Arena::cut_from_slab(size_t size) {
  const size_t room = round_up(size, kAlignment);
  if (slab_.size() < room) {
    // Slabs grow with the demand, since each tensor keeps the addresses of its whole slab.
    const size_t bytes = std::min(round_up(2 * bytes_made_, kHugePage), kSlabBytes);
    std::vector<Buffer> parts =
        detail::or_throw(detail::or_throw(Buffer::allocate(bytes)).split({{0, 0}, {0, bytes}}));
    slab_anchor_ = std::make_shared<Buffer>(std::move(parts[0]));
    slab_ = std::move(parts[1]);
    faulted_up_to_ = slab_.data();
  }
  std::vector<Buffer> parts = detail::or_throw(slab_.split({{0, size}, {room, slab_.size() - room}}));
  slab_ = std::move(parts[1]);
  fault_in_ahead();
  return std::move(parts[0]);
}

// Only pages that no tensor has yet. Two threads that fault the same huge page would each clear one.
void Arena::fault_in_ahead() {
  const auto used = static_cast<size_t>(slab_.data() - slab_anchor_->data());
  faulted_up_to_ = std::max(faulted_up_to_, slab_anchor_->data() + round_up(used, kHugePage));
  const std::byte* end = slab_.data() + std::min({slab_.size(), kFaultedAhead, bytes_made_});
  for (; faulted_up_to_ < end; faulted_up_to_ += kHugePage) {
    do_in_background([anchor = std::weak_ptr(slab_anchor_), page = faulted_up_to_] {
      if (const auto held = anchor.lock()) fault_in(page);
    });
  }
}

}  // namespace weightlift::python
