#include "checkpoint/formats/prefix.h"

#include <algorithm>
#include <new>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

Prefix::Prefix(const File& file) : name_(file.name()), file_size_(file.size()), file_(file) {}

Prefix::Prefix(std::string name, std::string_view content)
    : name_(std::move(name)), file_size_(content.size()), held_(content.size()) {
  reallocate(held_);
  content.copy(bytes_.get(), held_);
}

void Prefix::keep_only(uint64_t size) {
  if (size >= held_) return;
  reallocate(size);
  held_ = static_cast<size_t>(size);
}

void Prefix::read_to(uint64_t size) {
  if (size > file_size_) refuse_cut_short(name_, file_size_, size, /*at_least=*/true);
  // Doubling keeps a long header to a few reads.
  constexpr uint64_t kStep = 64 << 10;
  constexpr uint64_t kLargestStep = 16 << 20;
  const uint64_t doubled = held_ + std::min<uint64_t>(held_, kLargestStep);
  const auto wanted =
      static_cast<size_t>(std::min(file_size_, (std::max(size, doubled) + kStep - 1) / kStep * kStep));
  reallocate(wanted);
  or_throw(file().read(held_, bytes_.get() + held_, wanted - held_));
  held_ = wanted;
}

void Prefix::reallocate(uint64_t size) {
  char* before = bytes_.release();
  void* after = std::realloc(before, static_cast<size_t>(size) + kSlackBytes);
  bytes_.reset(after != nullptr ? static_cast<char*>(after) : before);
  if (after == nullptr) throw std::bad_alloc();
}

}  // namespace weightlift::detail::checkpoint
