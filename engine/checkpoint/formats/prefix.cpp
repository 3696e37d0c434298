#include "checkpoint/formats/prefix.h"

#include <algorithm>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

Prefix::Prefix(const File& file) : name_(file.name()), file_size_(file.size()), file_(&file) {}

Prefix::Prefix(std::string name, std::string content)
    : name_(std::move(name)), file_size_(content.size()), bytes_(std::move(content)) {}

void Prefix::read_to(uint64_t size) {
  if (size > file_size_) refuse_cut_short(name_, file_size_, size, /*at_least=*/true);
  // Doubling keeps a long header to a few reads.
  constexpr uint64_t kStep = 64 << 10;
  const size_t held = bytes_.size();
  const uint64_t wanted =
      std::min(file_size_, (std::max<uint64_t>(size, 2 * held) + kStep - 1) / kStep * kStep);
  bytes_.resize(static_cast<size_t>(wanted));
  or_throw(file_->read(held, bytes_.data() + held, bytes_.size() - held));
}

}  // namespace weightlift::detail::checkpoint
