#include "support/fixtures.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace weightlift::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

constexpr size_t kGuardBytes = 8192;

// SplitMix64. Every test's process begins with it, so it is spared the sanitizers and the standard library.
__attribute__((no_sanitize("address", "thread", "undefined"))) std::span<const uint64_t> fill_pool() {
  constexpr size_t kWords = (17 << 20) / sizeof(uint64_t);
  static uint64_t words[kWords];  // NOLINT(modernize-avoid-c-arrays)
  for (size_t i = 0; i < kWords; ++i) {
    uint64_t word = (i + 1) * 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    words[i] = word ^ (word >> 31);
  }
  return words;
}

bool all_guard(Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == Guarded::kGuard && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

std::string scratch_folder() {
  const char* chosen = std::getenv("WEIGHTLIFT_SCRATCH");  // NOLINT(concurrency-mt-unsafe)
  return chosen != nullptr ? chosen : WEIGHTLIFT_SCRATCH;
}

uint64_t from_environment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables.
  return text != nullptr ? std::stoull(text) : otherwise;
}

AssertionResult is_error(const Error& error, ErrorCode code, const std::vector<std::string>& words) {
  const std::string message = error.message();
  if (error.code() != code)
    return AssertionFailure() << "code " << static_cast<int>(error.code()) << ": " << message;
  for (const std::string& word : words) {
    if (message.find(word) == std::string::npos)
      return AssertionFailure() << "no '" << word << "' in: " << message;
  }
  return AssertionSuccess();
}

AssertionResult noted_once(const Report& report, const std::string& word) {
  const auto mentions = [&](const std::string& note) { return note.find(word) != std::string::npos; };
  if (std::count_if(report.fallbacks.begin(), report.fallbacks.end(), mentions) == 1)
    return AssertionSuccess();
  return AssertionFailure() << "'" << word << "' in " << ::testing::PrintToString(report.fallbacks);
}

AssertionResult same_bytes(Bytes actual, Bytes expected) {
  if (actual.size() != expected.size())
    return AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0)
    return AssertionSuccess();
  return AssertionFailure() << "the first wrong byte is at "
                            << std::mismatch(actual.begin(), actual.end(), expected.begin()).first -
                                   actual.begin();
}

Bytes random_bytes(size_t size, unsigned seed) {
  static const std::span<const uint64_t> pool = fill_pool();
  const Bytes all = std::as_bytes(pool).subspan(size_t{seed % 1000} * 1009);
  if (size > all.size()) throw std::length_error("too many random bytes");
  return all.first(size);
}

ScratchFile::ScratchFile(Bytes content) : path_(scratch_folder() + "/scratch-XXXXXX"), content_(content) {
  const UniqueFd fd(mkstemp(path_.data()));
  if (!fd || (!content.empty() && write(fd.get(), content.data(), content.size()) != std::ssize(content))) {
    throw std::runtime_error("can't write " + path_);
  }
  fdatasync(fd.get());
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
}

ScratchFile::~ScratchFile() { unlink(path_.c_str()); }

UniqueFd ScratchFile::descriptor(int flags) const {
  return UniqueFd(::open(path_.c_str(), flags | O_CLOEXEC));
}

size_t cached_bytes(int fd, size_t size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages((size + page - 1) / page);
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  if (mincore(mapping, size, pages.data()) != 0) throw std::runtime_error("mincore failed");
  munmap(mapping, size);
  return page *
         static_cast<size_t>(std::count_if(pages.begin(), pages.end(), [](unsigned p) { return p & 1U; }));
}

bool scratch_has_direct_io() {
  static const bool has = [] {
    const ScratchFile file(4096);
    const UniqueFd fd = file.descriptor(O_DIRECT);
    Guarded block(4096);
    struct statfs filesystem{};
    return read(fd.get(), block.data(), 4096) == 4096 && fstatfs(fd.get(), &filesystem) == 0 &&
           filesystem.f_type != TMPFS_MAGIC;
  }();
  return has;
}

bool uring_is_available() {
#ifdef WEIGHTLIFT_HAS_URING
  static const bool available = [] {
    io_uring_params parameters{};
    return UniqueFd(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters))) &&
           (parameters.features & IORING_FEAT_RW_CUR_POS) != 0;  // Came with the read operation.
  }();
  return available;
#else
  return false;
#endif
}

void OnEachQueue::SetUp() {
  SKIP_WITHOUT_DIRECT_IO();
  if (GetParam() == Queue::Uring) {
    SKIP_WITHOUT_URING();
  }
}

Engine OnEachQueue::make_engine(Options options) {
  options.queue = GetParam();
  return must(Engine::create(options));
}

std::string queue_name(const ::testing::TestParamInfo<Queue>& info) {
  return info.param == Queue::Uring ? "uring" : "pool";
}

Guarded::Guarded(size_t size, size_t misalignment) : start_(kGuardBytes + misalignment), size_(size) {
  const size_t total = start_ + size_ + kGuardBytes;
  memory_.reset(static_cast<std::byte*>(operator new(total, kAlignment)));
  std::memset(memory_.get(), static_cast<int>(kGuard), total);
}

Bytes Guarded::with_guards() const { return {memory_.get(), start_ + size_ + kGuardBytes}; }

AssertionResult Guarded::holds(Bytes expected) const {
  if (!all_guard(with_guards().first(start_))) return AssertionFailure() << "a byte before it was written";
  if (!all_guard(with_guards().subspan(start_ + size_)))
    return AssertionFailure() << "a byte after it was written";
  return same_bytes(bytes(), expected);
}

bool Guarded::untouched() const { return all_guard(with_guards()); }

}  // namespace weightlift::testing
