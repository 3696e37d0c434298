#include "file/parking.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/errors.h"
#include "base/retry.h"
#include "common/soft_limit.h"

namespace weightlift::detail {
namespace {

// A server may hold most of its descriptors for sockets. It still gets a model of a few shards unparked.
constexpr uint32_t kFewFiles = 16;
constexpr uint64_t kFewDescriptors = 32;

constinit std::atomic<uint32_t> unparked_files = 0;

uint64_t descriptor_limit() { return soft_limit(RLIMIT_NOFILE); }

bool are_nearly_out(int fd) { return static_cast<uint64_t>(fd) + kFewDescriptors >= descriptor_limit(); }

// The leases that are kept for the next read. Each call returns what it pushes out, so that no descriptor is
// closed under the lock: that can wait for a daemon.
class RecentLeases {
 public:
  static constexpr size_t kMost = 16;

  std::shared_ptr<OpenFile> find(const OpenFile& parked) {
    const std::lock_guard lock(lock_);
    for (const Entry& entry : entries_) {
      // A forked child may find an entry that one of its parent's threads had half written.
      if (entry.parked == &parked && entry.lease && entry.lease->version == parked.version)
        return entry.lease;
    }
    return nullptr;
  }

  // `room` is at most kMost.
  std::shared_ptr<OpenFile> keep(const OpenFile& parked, std::shared_ptr<OpenFile> lease, size_t room) {
    const std::lock_guard lock(lock_);
    Entry& entry = entries_[++turn_ % room];
    entry.parked = &parked;
    entry.lease.swap(lease);
    return lease;
  }

  // Takes out one lease of that file, or with null, of any. Null if there is none.
  std::shared_ptr<OpenFile> take(const OpenFile* parked) {
    const std::lock_guard lock(lock_);
    for (Entry& entry : entries_) {
      if (entry.parked == nullptr || (parked != nullptr && entry.parked != parked)) continue;
      entry.parked = nullptr;
      return std::move(entry.lease);
    }
    return nullptr;
  }

 private:
  struct Entry {
    const OpenFile* parked = nullptr;
    std::shared_ptr<OpenFile> lease;
  };

  ForkSafeLock lock_;
  std::array<Entry, kMost> entries_;
  size_t turn_ = 0;
};

// It is never destroyed, since files and an engine's threads may outlive any static object.
constinit union Immortal {
  constexpr Immortal() : leases() {}
  Immortal(const Immortal&) = delete;
  Immortal& operator=(const Immortal&) = delete;
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would delete it.

  RecentLeases leases;
} recent;

void close_recent_leases(const OpenFile* parked) {
  while (recent.leases.take(parked)) {
  }
}

Lease open_again(const OpenFile& parked) {
  Result<std::shared_ptr<OpenFile>> opened =
      without_throwing([&] { return OpenFile::from_path(parked.parked_at); });
  if (!opened) return {nullptr, opened.error().system_errno() != 0 ? opened.error().system_errno() : EIO};
  OpenFile& file = **opened;
  // A FUSE daemon may number an inode anew once the kernel has dropped it from its cache.
  if (parked.storage.is_fuse) file.version.inode = parked.version.inode;
  if (file.version != parked.version) return {nullptr, ESTALE};
  if (parked.own.direct >= 0 && file.own.direct < 0)
    return {nullptr, file.direct_open_error != 0 ? file.direct_open_error : EINVAL};
  return {std::move(*opened)};
}

void park_if_short(OpenFile& file) {
  const int fd = file.own.buffered;
  std::string path = file.name;
  if (are_descriptors_short(fd) && (are_nearly_out(fd) || unparked_files.load() >= kFewFiles)) {
    // The process may change its working folder.
    const std::unique_ptr<char, void (*)(void*)> folder(path.starts_with('/') ? nullptr : getcwd(nullptr, 0),
                                                        std::free);
    if (folder) path = fill_in("{}/{}", {folder.get(), file.name});
    if (path.starts_with('/')) return file.park(std::move(path));
  }
  file.counts_as_unparked = true;
  ++unparked_files;
}

}  // namespace

bool are_descriptors_short(int fd) { return static_cast<uint64_t>(fd) >= descriptor_limit() / 4 * 3; }

Result<std::shared_ptr<OpenFile>> open_or_park(const std::string& path) {
  for (uint32_t attempts = 1;; ++attempts) {
    Result<std::shared_ptr<OpenFile>> file = OpenFile::from_path(path);
    if (file) park_if_short(**file);
    if (file || !is_out_of_descriptors(file.error().system_errno()) || attempts == kMostAttempts) return file;
    // Other threads may be opening or reading shards, and will soon close them.
    close_recent_leases(nullptr);
    pause_after(attempts);
  }
}

void forget_parking(const OpenFile& file) {
  if (file.counts_as_unparked) --unparked_files;
  if (file.is_parked()) close_recent_leases(&file);
}

Lease try_lease(const OpenFile& parked) noexcept {
  Lease lease{recent.leases.find(parked)};
  if (!lease.file) {
    lease = open_again(parked);
    if (lease.file ? are_nearly_out(lease.file->own.buffered) : is_out_of_descriptors(lease.error))
      close_recent_leases(nullptr);
    if (!lease.file) return lease;
    // Each has two descriptors, so they take an eighth of the quarter that is left.
    recent.leases.keep(
        parked, lease.file,
        static_cast<size_t>(std::clamp<uint64_t>(descriptor_limit() / 64, 1, RecentLeases::kMost)));
  }
  if (lease.file->reads_ahead() != parked.reads_ahead()) lease.file->set_readahead(parked.reads_ahead());
  return lease;
}

Lease wait_for_lease(const OpenFile& parked) noexcept {
  for (uint32_t attempts = 1;; ++attempts) {
    Lease lease = try_lease(parked);
    if (!is_transient(lease.error) || attempts == kMostAttempts) return lease;
    pause_after(attempts);
  }
}

}  // namespace weightlift::detail
