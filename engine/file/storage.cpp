#include "file/storage.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <optional>

#include "base/alignment.h"

namespace weightlift::detail {
namespace {

// The magic numbers of statfs, some of which older headers lack.
enum class Filesystem : uint32_t {
  Other = 0,
  Btrfs = 0x9123683e,
  Erofs = 0xe0f5e1e2,
  Fuse = 0x65735546,
  Overlay = 0x794c7630,
  Tmpfs = 0x01021994,
};

// The alignment that the kernel asks of direct reads: 0 if it would refuse or buffer them, empty if it won't
// say.
std::optional<uint64_t> direct_alignment([[maybe_unused]] int fd) {
  // Before Android 11, calling statx kills an app.
#if defined(STATX_DIOALIGN) && !defined(WEIGHTLIFT_ANDROID_POLICY)
  struct statx status{};
  if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 && (status.stx_mask & STATX_DIOALIGN) != 0) {
    return std::max(status.stx_dio_mem_align, status.stx_dio_offset_align);
  }
#endif
  return std::nullopt;
}

std::optional<Filesystem> filesystem_of(int fd) {
  struct statfs filesystem{};
  if (TEMP_FAILURE_RETRY(fstatfs(fd, &filesystem)) != 0) return std::nullopt;
  return static_cast<Filesystem>(filesystem.f_type);
}

bool is_compressed_at(int fd, uint64_t offset) {
  alignas(fiemap) std::array<std::byte, sizeof(fiemap) + sizeof(fiemap_extent)> room{};
  auto* map = reinterpret_cast<fiemap*>(room.data());
  map->fm_start = offset;
  map->fm_length = 1;
  map->fm_extent_count = 1;
  return ioctl(fd, FS_IOC_FIEMAP, map) == 0 && map->fm_mapped_extents == 1 &&
         (map->fm_extents[0].fe_flags & (FIEMAP_EXTENT_ENCODED | FIEMAP_EXTENT_DATA_ENCRYPTED)) ==
             FIEMAP_EXTENT_ENCODED;
}

// Often only a model's header is compressed, and then the rest is still worth reading directly.
bool is_mostly_compressed(int fd, uint64_t size) {
  constexpr uint64_t kSamples = 7;
  uint64_t compressed = 0;
  for (uint64_t sample = 1; sample <= kSamples; ++sample)
    compressed += is_compressed_at(fd, size / (kSamples + 1) * sample) ? 1 : 0;
  return compressed > kSamples / 2;
}

}  // namespace

Storage Storage::examine(int fd, const struct stat& status) {
  const std::optional<uint64_t> alignment = direct_alignment(fd);
  Storage storage{.block = std::bit_ceil(std::max(alignment.value_or(0), kBlockBytes))};
  if (alignment == 0U) storage.why_no_direct = kFilesystemRefuses;
  if (!S_ISREG(status.st_mode)) return storage;

  const Filesystem filesystem = filesystem_of(fd).value_or(alignment ? Filesystem::Other : Filesystem::Fuse);
  storage.is_fuse = filesystem == Filesystem::Fuse;
  storage.may_hide_fuse = filesystem == Filesystem::Overlay && !alignment;
  const bool may_compress =
      filesystem == Filesystem::Btrfs || filesystem == Filesystem::Erofs || filesystem == Filesystem::Overlay;
  if (filesystem == Filesystem::Tmpfs) {
    storage.why_no_direct = "it is already in memory (tmpfs or a memfd), so there is no drive to read from";
  } else if (may_compress && is_mostly_compressed(fd, static_cast<uint64_t>(status.st_size))) {
    storage.why_no_direct = "its filesystem has compressed it: store it uncompressed for direct I/O";
  }
  return storage;
}

}  // namespace weightlift::detail
