#include "file/read_now.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>

#include "base/errors.h"
#include "file/cache_probe.h"
#include "file/direct_check.h"
#include "file/parking.h"

namespace weightlift::detail {
namespace {

// Reads whole blocks into aligned memory, and copies the wanted bytes out.
std::optional<FailedRead> read_through_blocks(int fd, uint64_t block, uint64_t offset,
                                              std::span<std::byte> into) {
  const uint64_t end = align_up(offset + into.size(), block);
  const auto room =
      static_cast<size_t>(std::min(end - align_down(offset, block), std::max<uint64_t>(4 << 20, block)));
  const BlockMemory blocks = allocate_blocks(room, block);
  while (!into.empty()) {
    const uint64_t start = align_down(offset, block);
    const auto lead = static_cast<size_t>(offset - start);
    const auto length = static_cast<size_t>(std::min<uint64_t>(room, end - start));
    *blocks = {};  // If the first page is absent, btrfs buffers a direct read in silence.
    const BytesRead got = read_at_least(fd, start, blocks.get(), length, lead + 1);
    if (got.count <= lead) return FailedRead{offset, into.size(), got.error};
    const size_t count = std::min(got.count - lead, into.size());
    std::memcpy(into.data(), blocks.get() + lead, count);
    into = into.subspan(count);
    offset += count;
  }
  return std::nullopt;
}

// For a file that has only a direct descriptor: fails if its direct reads don't deliver the bytes.
Result<void> check_only_descriptor(OpenFile& file, Descriptors descriptors, Extent range) {
  if (file.direct_in_doubt.load() && file.direct_refusal() != kWrongBytes) {
    const DirectCheck check = check_direct_reads(file, descriptors, {&range, 1}, UINT64_MAX, false);
    if (check.verdict == DirectCheck::Verdict::DirectFailed) return read_error(file, check.failure);
    if (check.verdict == DirectCheck::Verdict::WrongBytes) file.give_up_direct(kWrongBytes);
    if (check.verdict == DirectCheck::Verdict::Trusted) file.direct_in_doubt.store(false);
  }
  if (file.direct_refusal() != kWrongBytes) return {};
  return make_error(
      ErrorCode::Unsupported, 0,
      FMT_COMPILE("can't read '{}' directly, because {}; or pass a descriptor without O_DIRECT"), file.name,
      kGaveWrongBytes);
}

// `file` is not parked.
Result<void> read_unparked(OpenFile& file, uint64_t offset, std::span<std::byte> into) {
  Descriptors descriptors = file.descriptors();
  if (descriptors.buffered < 0) {
    if (auto checked = check_only_descriptor(file, descriptors, {offset, into.size()}); !checked)
      return checked;
  }
  const bool direct_works = descriptors.direct >= 0 && file.suits_direct_reads();
  if (descriptors.buffered < 0 ||
      (direct_works && is_all_cached(file, offset, offset + into.size()) != true)) {
    if (read_in_place(descriptors.direct, file.storage.block, offset, into)) return {};
    const std::optional<FailedRead> failure =
        read_through_blocks(descriptors.direct, file.storage.block, offset, into);
    if (!failure) return {};
    if (file.flag_is_ours()) file.give_up_direct(failure->error != 0 ? failure->error : ENODATA);
    descriptors = file.descriptors();
    if (descriptors.buffered < 0) return read_error(file, *failure);
  }
  const BytesRead got = read_at_least(descriptors.buffered, offset, into.data(), into.size(), into.size());
  if (got.count < into.size())
    return read_error(file, {offset + got.count, into.size() - got.count, got.error});
  return {};
}

}  // namespace

bool read_in_place(int direct_fd, uint64_t block, uint64_t offset, std::span<std::byte> into) {
  if (into.size() > kLargestSmallRead || (offset | into.size() | address_of(into.data())) % block != 0)
    return false;
  into.front() = {};  // If the first page is absent, btrfs buffers a direct read in silence.
  return pread(direct_fd, into.data(), into.size(), static_cast<off_t>(offset)) ==
         static_cast<ssize_t>(into.size());
}

Result<void> read_now(OpenFile& file, uint64_t offset, std::span<std::byte> into) {
  const Lease lease = file.is_parked() ? wait_for_lease(file) : Lease();
  if (lease.error != 0) return read_error(file, {offset, into.size(), lease.error});
  return read_unparked(lease.file ? *lease.file : file, offset, into);
}

}  // namespace weightlift::detail
