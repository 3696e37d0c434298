#include "file/direct_check.h"

#include <algorithm>
#include <cstring>

namespace weightlift::detail {
namespace {

constexpr uint64_t kWidestComparison = 512 << 10;

// Reads ranges of one file in both ways.
class Comparer {
 public:
  Comparer(const OpenFile& file, Descriptors descriptors)
      : descriptors_(descriptors),
        block_(file.storage.block),
        widest_(static_cast<size_t>(std::max(kWidestComparison, block_))),
        memory_(allocate_blocks(2 * widest_, block_)) {}

  uint64_t widest() const { return widest_; }

  // Compares some of the bytes from `offset` to `end`, and moves `offset` past them. The blocks around the
  // range must fit in widest() bytes.
  DirectCheck compare(uint64_t& offset, uint64_t end) {
    using Verdict = DirectCheck::Verdict;
    const bool reference_is_direct = descriptors_.buffered < 0;
    std::byte* reference = memory_.get() + offset % block_;
    std::byte* tested = reference + widest_;

    const size_t known = read(reference_is_direct, offset, end, reference);
    if (known == 0) return {reference_is_direct ? Verdict::DirectFailed : Verdict::BufferedFailed, failure_};
    // With the complement of the right bytes in place, any byte that the direct read leaves alone is wrong.
    std::transform(reference, reference + known, tested, [](std::byte byte) { return ~byte; });
    const size_t compared = std::min(known, read(/*direct=*/true, offset, end, tested));
    if (compared == 0) return {Verdict::DirectFailed, failure_};

    offset += compared;
    if (std::memcmp(reference, tested, compared) != 0) return {Verdict::WrongBytes};
    // Zeros prove nothing, since they are also what a daemon's unfilled reply holds.
    const bool proven =
        reference_is_direct ||
        std::any_of(reference, reference + compared, [](std::byte byte) { return byte != std::byte{}; });
    return {proven ? Verdict::Trusted : Verdict::Unproven};
  }

 private:
  // Puts the byte at `begin` at `into`, and returns how many of those up to `end` came. If none, it sets
  // `failure_`.
  size_t read(bool direct, uint64_t begin, uint64_t end, std::byte* into) {
    const uint64_t unit = direct ? block_ : 1;
    const auto lead = static_cast<size_t>(begin % unit);
    const auto length = static_cast<size_t>(align_up(end, unit) - (begin - lead));
    const BytesRead got = read_at_least(direct ? descriptors_.direct : descriptors_.buffered, begin - lead,
                                        into - lead, length, lead + 1);
    failure_ = {begin - lead, length, got.error};
    return got.count > lead ? std::min(got.count - lead, static_cast<size_t>(end - begin)) : 0;
  }

  Descriptors descriptors_;
  uint64_t block_;
  size_t widest_;
  BlockMemory memory_;
  FailedRead failure_;
};

}  // namespace

DirectCheck check_direct_reads(const OpenFile& file, Descriptors descriptors, std::span<const Extent> ranges,
                               uint64_t most_zeros, const std::atomic<bool>& cancelled) {
  Comparer comparer(file, descriptors);
  // One block is usually enough, so the width grows only while there are zeros.
  uint64_t width = file.storage.block;
  uint64_t zeros = 0;
  for (const Extent range : ranges) {
    const uint64_t end = range.offset + range.length;
    for (uint64_t offset = range.offset; offset < end; width = std::min(2 * width, comparer.widest())) {
      if (!file.direct_in_doubt.load()) return {DirectCheck::Verdict::Trusted};  // Another load has seen it.
      if (cancelled.load()) return {};
      const uint64_t begin = offset;
      const DirectCheck found =
          comparer.compare(offset, std::min(end, align_down(begin, file.storage.block) + width));
      if (found.verdict != DirectCheck::Verdict::Unproven) return found;
      zeros += offset - begin;
      if (zeros >= most_zeros) return {DirectCheck::Verdict::ManyZeros};
    }
  }
  return {};
}

}  // namespace weightlift::detail
