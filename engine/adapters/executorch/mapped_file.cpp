#include "mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>

#include "common/failure.h"
#include "common/reports.h"

namespace weightlift::adapters {
namespace {

bool has_succeeded(const std::optional<Load>& load) {
  return load && load->fence().state() == FenceState::Signaled;
}

}  // namespace

MappedFile::MappedFile(Engine& engine, const File& file, Cache cache, uint64_t memory_room)
    : engine_(engine),
      file_(file),
      cache_(cache),
      mapping_(std::make_shared<Buffer>(detail::or_throw(Buffer::map(file)))) {
  if (cache == Cache::Direct)
    throw detail::Failure(
        {ErrorCode::Unsupported, "a mapping is the page cache itself: use the auto cache policy"});
  if (file.size() == 0) return;
  // Two loads of one segment get the same memory, so neither may write to it.
  const size_t lead = reinterpret_cast<uintptr_t>(mapping_->data()) % static_cast<size_t>(getpagesize());
  if (mprotect(mapping_->data() - lead, lead + mapping_->size(), PROT_READ) != 0)
    throw std::system_error(errno, std::generic_category(), "can't make a mapping read-only");
  // The end of a larger file would push its start out of the cache before that is asked for.
  if (file.size() <= memory_room)
    fill_ = detail::or_throw(engine.submit({read_of({0, file.size()})}, {.cache = cache}));
}

Result<std::shared_ptr<const std::byte>> MappedFile::lend(Extent range) {
  const auto start = std::chrono::steady_clock::now();
  // A failure of the fill is ignored, since it may lie in bytes that nobody wants.
  Result<Report> loaded = Report();
  if (!has_succeeded(fill_)) {
    const Result<Load> load = engine_.submit({read_of(range)}, {.cache = cache_, .priority = Priority::High});
    loaded = load ? load->wait() : load.error();
    if (!loaded) return loaded.error();
  }
  const std::lock_guard lock(mutex_);
  if (loaded->bytes > 0) detail::add_ways(lent_, *loaded);
  lent_.bytes = lent_.bytes_mapped += range.length;
  lent_.bytes_read += loaded->bytes_read;
  lent_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return std::shared_ptr<const std::byte>(mapping_, mapping_->data() + range.offset);
}

Report MappedFile::report() const {
  const std::lock_guard lock(mutex_);
  Report report = lent_;
  if (fill_ && has_succeeded(fill_)) {
    const Report filled = detail::or_throw(fill_->wait());
    detail::add_ways(report, filled);
    report.bytes_read = filled.bytes_read;  // The other loads only overtook it, or waited for its reads.
  }
  return report;
}

Read MappedFile::read_of(Extent range) const {
  return {file_, range.offset, range.length, Destination::in_mapping(*mapping_, range.offset)};
}

}  // namespace weightlift::adapters
