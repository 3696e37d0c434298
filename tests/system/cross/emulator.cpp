// Mends what qemu-user gets wrong, for the tests that run under it.

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <string>

#include <gtest/gtest.h>

// It refuses a mapping that can't be read, and answers for each page of the host's size, not of the
// program's.
extern "C" int mincore(void* start, size_t len, unsigned char* vec) noexcept {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  for (size_t at = 0; at < len; at += page) {
    std::byte* address = static_cast<std::byte*>(start) + at;
    std::array<unsigned char, 2> state{};  // It takes this for a string.
    const auto ask = [&] { return syscall(SYS_mincore, address, 1, state.data()) == 0; };
    if (!ask() && (errno != ENOMEM || mprotect(address, page, PROT_READ) != 0 || !ask())) return -1;
    vec[at / page] = state[0];
  }
  return 0;
}

// With pages larger than the host's, it can't map what lies past a file's end. To the file's owner no page
// is cached there, and to a mere reader mincore says the same of every page.
extern "C" void* mmap(void* addr, size_t len, int prot, int flags, int fd, off_t offset) noexcept {
  if (struct stat status{};
      prot == PROT_NONE && fd >= 0 && fstat(fd, &status) == 0 && offset > status.st_size) {
    if (status.st_uid == geteuid()) flags |= MAP_ANONYMOUS;
    offset = 0;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(syscall(SYS_mmap, addr, len, prot, flags, fd, offset));
}

// It accepts any advice, and acts on hardly any. This refuses the advice that fills pages, as an old kernel
// does.
extern "C" int madvise(void* addr, size_t len, int advice) noexcept {
  constexpr int kPopulateRead = 22;
  if (advice != kPopulateRead) return static_cast<int>(syscall(SYS_madvise, addr, len, advice));
  errno = EINVAL;
  return -1;
}

// Later versions ignore the setting.
TEST(Emulator, HasThePageSizeThatWasAskedFor) {
  const char* asked = std::getenv("QEMU_PAGESIZE");  // NOLINT(concurrency-mt-unsafe): nothing sets variables.
  EXPECT_STREQ(asked, std::to_string(sysconf(_SC_PAGESIZE)).c_str());
}
