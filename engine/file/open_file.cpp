#include "file/open_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "base/errors.h"
#include "base/retry.h"
#include "file/parking.h"

namespace weightlift::detail {
namespace {

Error cannot_open(const std::string& name, int error) {
  const auto because = [&](ErrorCode code, const char* remedy) {
    return make_error(code, error, FMT_COMPILE("can't open '{}' ({}): {}"), name, describe(error), remedy);
  };
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return because(ErrorCode::NotFound, "check the path");
    case ELOOP:
    case ENAMETOOLONG:
      return because(ErrorCode::InvalidArgument, "check the path");
    case EACCES:
    case EPERM:
      return because(ErrorCode::PermissionDenied, "get read access, or pass an open descriptor as fd:///N");
    case EMFILE:
    case ENFILE:
      return because(ErrorCode::OutOfResources, "close some files, or raise the limit (ulimit -n)");
    default:
      return because(ErrorCode::Io, "check the storage");
  }
}

Error unusable(const std::string& name, int error, const char* what) {
  return make_error(ErrorCode::InvalidArgument, error, FMT_COMPILE("'{}' is {}"), name, what);
}

Result<void> check_type(const std::string& name, mode_t mode) {
  if (S_ISREG(mode) || S_ISBLK(mode)) return {};
  if (S_ISDIR(mode)) return unusable(name, EISDIR, "a folder: name a file in it");
  if (S_ISFIFO(mode)) return unusable(name, ESPIPE, "a pipe, which has no offsets: save it to a file first");
  if (S_ISSOCK(mode))
    return unusable(name, ESPIPE, "a socket, which has no offsets: save it to a file first");
  return unusable(name, EINVAL, "neither a regular file nor a block device: name one of those");
}

// Opens with O_NONBLOCK, or the call would hang if a FIFO had just taken the file's place.
UniqueFd open_for_reading(const std::string& path, int flags) {
  flags |= O_RDONLY | O_CLOEXEC | O_NOCTTY;
  const auto open_with = [&](int all) {
    return UniqueFd(static_cast<int>(TEMP_FAILURE_RETRY(::open(path.c_str(), all))));
  };
  UniqueFd fd = open_with(flags | O_NONBLOCK);
  // Only a regular file that is under a lease gives EWOULDBLOCK, and it is worth waiting for.
  if (!fd && errno == EWOULDBLOCK) return open_with(flags);
  if (fd) fcntl(fd.get(), F_SETFL, flags);  // With O_NONBLOCK, io_uring may answer EAGAIN instead of reading.
  return fd;
}

uint64_t in_nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

}  // namespace

Result<std::shared_ptr<OpenFile>> OpenFile::from_path(std::string path) {
  auto file = std::make_shared<OpenFile>();
  file->name = std::move(path);

  // Look before opening: to open a FIFO or a device is to disturb it.
  struct stat status{};
  if (TEMP_FAILURE_RETRY(stat(file->name.c_str(), &status)) != 0) return cannot_open(file->name, errno);
  if (auto checked = check_type(file->name, status.st_mode); !checked) return checked.error();

  file->own_buffered_ = open_for_reading(file->name, 0);
  if (!file->own_buffered_) return cannot_open(file->name, errno);
  if (auto inspected = file->inspect(file->own_buffered_.get()); !inspected) return inspected.error();
  file->reopen_path_ = file->name;
  file->open_direct();
  return file;
}

Result<std::shared_ptr<OpenFile>> OpenFile::from_descriptor(int fd, UniqueFd owner,
                                                            const AdoptOptions& options) {
  // Check first: reopening would make even a write-only or O_PATH descriptor readable.
  const int flags = fcntl(fd, F_GETFL);
  if (flags < 0 && errno == EBADF) owner.release();  // By the time we closed it, it could be someone else's.
  auto file = std::make_shared<OpenFile>();
  file->adopted_ = std::move(owner);
  file->name = fill_in("fd:///{}", {fd});
  file->may_open = options.reopen;
  if (flags < 0)
    return unusable(file->name, EBADF, "not open: pass an open descriptor, without close-on-exec");
  if ((flags & O_PATH) != 0)
    return unusable(file->name, EBADF, "an O_PATH descriptor: open it with O_RDONLY");
  if (auto inspected = file->inspect(fd); !inspected) return inspected.error();
  if ((flags & O_ACCMODE) != O_RDONLY && (flags & O_ACCMODE) != O_RDWR) {
    return unusable(file->name, EBADF, "write-only: open it for reading");
  }

  file->reopen_path_ = fill_in("/proc/self/fd/{}", {fd});
  if (options.reopen) file->own_buffered_ = file->reopen(0);
  if (file->own_buffered_) {
    file->open_direct();
    return file;
  }
  file->reopen_path_.clear();
  file->shared_fd_ = fd;
  // With the flag set, there would be no buffered read to check a direct one against.
  file->may_set_direct_ = options.may_set_direct && file->why_no_direct.empty() && !file->storage.is_fuse;
  if (file->may_set_direct_) {
    file->direct_in_doubt.store(false);
    file->why_no_direct = kFilesystemRefuses;
  } else if (file->why_no_direct.empty()) {
    file->why_no_direct =
        file->storage.is_fuse
            ? "it may be on FUSE, where direct reads can't be checked through one descriptor: pass its path"
            : "it lacks O_DIRECT and can't be opened again: have the sender open it with O_DIRECT, or adopt "
              "it with may_set_direct";
  }
  file->descriptors();  // Sets the flag now, if it ever will.
  return file;
}

OpenFile::~OpenFile() {
  if (flag_is_ours() && flag_set_by_.load() == getpid())
    clear_direct_flag();  // A child leaves it to the parent.
  forget_parking(*this);
}

void OpenFile::park(std::string path) {
  parked_at = std::move(path);
  reopen_path_.clear();
  // A lease may well find the descriptor that was lacking just now.
  if (is_out_of_descriptors(direct_open_error)) why_no_direct.clear();
  own = {why_no_direct.empty() ? kParkedDescriptors.direct : -1, kParkedDescriptors.buffered};
  own_direct_ = {};
  own_buffered_ = {};
}

Descriptors OpenFile::descriptors() {
  if (shared_fd_ < 0) return own;
  const std::lock_guard lock(lock_);
  const int flags = fcntl(shared_fd_, F_GETFL);
  if (flags >= 0 && (flags & O_DIRECT) != 0) return {.direct = shared_fd_};
  if (!may_set_direct_ || direct_refusal() != 0 || fcntl(shared_fd_, F_SETFL, flags | O_DIRECT) != 0) {
    return {.buffered = shared_fd_};
  }
  flag_set_by_.store(getpid());
  return {.direct = shared_fd_};
}

void OpenFile::set_readahead(bool on) const {
  reads_ahead_.store(on);
  if (own.direct >= 0 && own.buffered >= 0 && !is_parked())
    posix_fadvise(own.buffered, 0, 0, on ? POSIX_FADV_NORMAL : POSIX_FADV_RANDOM);
}

void OpenFile::open_handles(uint32_t wanted) {
  while (!reopen_path_.empty() && handles() < std::min(wanted, kMostHandles)) {
    UniqueFd fd = reopen(0);
    if (!fd || are_descriptors_short(fd.get())) return;
    const std::lock_guard lock(lock_);
    if (handles() == kMostHandles) return;
    extra_handles_[handles() - 1] = std::move(fd);
    ++handles_;
  }
}

void OpenFile::give_up_direct(int error) {
  const std::lock_guard lock(lock_);
  if (flag_is_ours()) clear_direct_flag();
  direct_refusal_.store(error);
}

// Learns the size, the block and the identity, and whether direct I/O is hopeless.
Result<void> OpenFile::inspect(int fd) {
  struct stat status{};
  if (TEMP_FAILURE_RETRY(fstat(fd, &status)) != 0) return cannot_open(name, errno);
  if (auto checked = check_type(name, status.st_mode); !checked) return checked;
  device = S_ISBLK(status.st_mode) ? status.st_rdev : status.st_dev;
  size = static_cast<uint64_t>(status.st_size);
  if (S_ISBLK(status.st_mode) && ioctl(fd, BLKGETSIZE64, &size) != 0) return cannot_open(name, errno);
  version = {status.st_dev, status.st_ino, size, in_nanoseconds(status.st_mtim),
             in_nanoseconds(status.st_ctim)};

  storage = Storage::examine(fd, status, may_open);
  if (storage.why_no_direct != nullptr) why_no_direct = storage.why_no_direct;
  direct_in_doubt.store(storage.may_be_fuse);
  return {};
}

// Opens another description of this very file, or sets errno.
UniqueFd OpenFile::reopen(int flags) const {
  UniqueFd fd = open_for_reading(reopen_path_, flags);
  struct stat status{};
  if (fd && (TEMP_FAILURE_RETRY(fstat(fd.get(), &status)) != 0 || status.st_dev != version.filesystem ||
             status.st_ino != version.inode)) {
    fd = {};
    errno = ESTALE;  // The name now means another file.
  }
  return fd;
}

// Completes `own`, given the buffered description.
void OpenFile::open_direct() {
  own.buffered = own_buffered_.get();
  if (!why_no_direct.empty()) return;
  UniqueFd direct = reopen(O_DIRECT);
  if (direct) {
    // btrfs buffers a request that it can't read directly, and would read megabytes ahead of it.
    posix_fadvise(direct.get(), 0, 0, POSIX_FADV_RANDOM);
    own.direct = direct.get();
    own_direct_ = std::move(direct);
  } else if (errno == EINVAL) {
    why_no_direct = kFilesystemRefuses;
  } else {
    direct_open_error = errno;
    why_no_direct = fill_in("opening it with O_DIRECT failed ({})", {describe(errno)});
  }
}

void OpenFile::clear_direct_flag() const {
  fcntl(shared_fd_, F_SETFL, fcntl(shared_fd_, F_GETFL) & ~O_DIRECT);
}

}  // namespace weightlift::detail
