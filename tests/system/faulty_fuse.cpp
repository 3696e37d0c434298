#include "system/faulty_fuse.h"

#define FUSE_USE_VERSION 31
#include <fcntl.h>
#include <fuse.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <stdexcept>
#include <utility>

namespace weightlift::testing {
namespace {

struct Daemon {
  Bytes content;
  bool page_cache;
  FuseState& state;
  int refused_in_a_row = 0;
  std::map<uint64_t, uint64_t> offsets{};  // By handle: where its last read ended.
};

Daemon& this_daemon() { return *static_cast<Daemon*>(fuse_get_context()->private_data); }

int serve_attributes(const char* path, struct stat* status, fuse_file_info* /*file*/) {
  const bool is_root = std::strcmp(path, "/") == 0;
  if (!is_root && std::strcmp(path, "/model.bin") != 0) return -ENOENT;
  status->st_mode = is_root ? S_IFDIR | 0555 : S_IFREG | 0444;
  status->st_nlink = 1;
  status->st_size =
      static_cast<off_t>(std::min<uint64_t>(this_daemon().content.size(), this_daemon().state.shrunk_to));
  return 0;
}

int serve_open(const char* /*path*/, fuse_file_info* file) {
  file->fh = ++this_daemon().state.opens;
  file->direct_io = this_daemon().page_cache ? 0 : 1;
  return 0;
}

int serve_read(const char* /*path*/, char* reply, size_t size, off_t signed_offset, fuse_file_info* file) {
  Daemon& daemon = this_daemon();
  FuseState& state = daemon.state;
  const auto offset = static_cast<uint64_t>(signed_offset);
  const bool direct = (file->flags & O_DIRECT) != 0;
  ++state.reads;
  if (direct) {
    ++state.direct_reads;
  } else {
    state.lowest_buffered = std::min(state.lowest_buffered.load(), offset);
    state.highest_buffered = std::max(state.highest_buffered.load(), offset + size);
  }

  const auto [last, is_first] = daemon.offsets.try_emplace(file->fh);
  const bool seeks = std::exchange(last->second, offset + size) != offset || is_first;
  state.seeks += seeks ? 1 : 0;
  if (const unsigned delay = state.read_microseconds + (seeks ? state.seek_microseconds.load() : 0))
    usleep(delay);

  const uint64_t end = std::min<uint64_t>(daemon.content.size(), state.shrunk_to);
  size = static_cast<size_t>(std::min<uint64_t>(size, end - std::min(end, offset)));
  const bool faulty = offset >= state.faults_from;
  if (faulty) {
    while ((state.is_stalled = state.stalls.load())) usleep(1000);
    if (direct && state.direct_error != 0) return -state.direct_error;
    if (daemon.refused_in_a_row++ < state.busy_replies) return -EAGAIN;
    daemon.refused_in_a_row = 0;
    size = std::min(size, state.longest_reply.load());
  }
  if (state.bad_offset - offset < size) return -EIO;
  if (size > 0) std::memcpy(reply, &daemon.content[offset], size);
  if (faulty && direct && state.direct_gives_zeros) std::memset(reply, 0, size);
  return static_cast<int>(size);
}

// Writes a byte to `mounted` once it is.
[[noreturn]] void serve(Daemon daemon, std::string name, const std::string& folder, int mounted) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fuse_operations operations{};
  operations.init = [](fuse_conn_info* /*connection*/, fuse_config* config) -> void* {
    config->attr_timeout = 0;  // The size may change.
    return &this_daemon();
  };
  operations.getattr = serve_attributes;
  operations.open = serve_open;
  operations.read = serve_read;
  std::string type = "-osubtype=" + name;
  std::array<char*, 3> words{name.data(), type.data(), nullptr};
  fuse_args arguments{2, words.data(), 0};
  fuse* session = fuse_new(&arguments, &operations, sizeof operations, &daemon);
  if (session != nullptr && fuse_mount(session, folder.c_str()) == 0 && write(mounted, "!", 1) == 1)
    fuse_loop(session);
  _exit(1);
}

}  // namespace

FaultyFuse::FaultyFuse(Bytes content, bool page_cache, const std::string& subtype)
    : state_(new(mmap(nullptr, sizeof(FuseState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
                 FuseState) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("can't make a pipe");
  const UniqueFd answer(ends[0]);
  daemon_ = fork();
  if (daemon_ == 0) serve({content, page_cache, *state_}, subtype, folder_.path("mnt"), ends[1]);
  close(ends[1]);
  char byte = 0;
  if (read(answer.get(), &byte, 1) != 1) throw std::runtime_error("can't mount FUSE");
}

FaultyFuse::~FaultyFuse() {
  kill(daemon_, SIGKILL);
  waitpid(daemon_, nullptr, 0);
  munmap(state_, sizeof(FuseState));
}

}  // namespace weightlift::testing
