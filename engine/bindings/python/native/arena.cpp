#include "arena.h"

#include <sys/mman.h>

#include <algorithm>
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
    if (arena) arena->take_back(std::move(buffer_));
  } else if (shared_->drop(part_)) {
    arena ? arena->split_later(shared_) : shared_->split();
  }
}

Arena::~Arena() {
  for (size_t left = unsplit_.size(); left > 0; --left) split_later(nullptr);
}

void Arena::split_later(const std::shared_ptr<SharedAllocation>& shared) noexcept {
  if (const auto oldest = unsplit_.front().lock()) oldest->split();
  unsplit_ = {unsplit_.back(), shared};
}

Memory Arena::allocate(size_t size) {
  if (size < kSmallestInSlab) return Memory(detail::or_throw(Buffer::allocate(size, kAlignment)));
  const auto spare = std::find_if(spares_.rbegin(), spares_.rend(),
                                  [&](const Buffer& buffer) { return buffer.size() == size; });
  if (spare != spares_.rend()) {
    Memory memory(std::move(*spare), weak_from_this());
    spares_.erase(std::next(spare).base());
    spare_bytes_ -= size;
    return memory;
  }
  bytes_made_ += size;
  const bool shares = size <= kLargestInSlab && bytes_made_ > kBytesBeforeFirstSlab;
  return Memory(shares ? cut_from_slab(size) : detail::or_throw(Buffer::allocate(size, kAlignment)),
                weak_from_this());
}

void Arena::take_back(Buffer buffer) noexcept {
  const size_t size = buffer.size();
  if (size > kMostSpareBytes || !detail::result_of([&] { return &spares_.emplace_back(std::move(buffer)); }))
    return;
  for (spare_bytes_ += size; spares_.size() > kMostSpares || spare_bytes_ > kMostSpareBytes;
       spares_.pop_front())
    spare_bytes_ -= spares_.front().size();
}

Buffer Arena::cut_from_slab(size_t size) {
  const size_t room = round_up(size, kAlignment);
  if (slab_.size() < room) {
    std::vector<Buffer> parts =
        detail::or_throw(detail::or_throw(Buffer::allocate(kSlabBytes)).split({{0, 0}, {0, kSlabBytes}}));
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
  const std::byte* end = slab_.data() + std::min(slab_.size(), std::min(kFaultedAhead, bytes_made_));
  for (; faulted_up_to_ < end; faulted_up_to_ += kHugePage) {
    do_in_background([anchor = std::weak_ptr(slab_anchor_), page = faulted_up_to_] {
      if (const auto held = anchor.lock()) fault_in(page);
    });
  }
}

}  // namespace weightlift::python
