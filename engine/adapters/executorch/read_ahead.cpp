#include "read_ahead.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>

#include "common/reports.h"

namespace weightlift::adapters {
namespace {

constexpr uint64_t kWindowBytes = 2 << 20;  // One huge page.

// So many bytes make a run worth reading ahead of, or end one. XNNPACK reads a small graph from elsewhere in
// the file between each few weights.
constexpr uint64_t kTellingBytes = 256 << 10;

uint64_t end_of(Extent range) { return range.offset + range.length; }

}  // namespace

struct ReadAhead::Window {
  explicit Window(WindowPool& from) : pool(from), buffer(from.take()) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    load.reset();
    if (buffer) pool.give_back(std::move(*buffer));
  }

  WindowPool& pool;
  std::optional<Buffer> buffer;
  Extent range{};
  std::optional<Load> load;
};

ReadAhead::ReadAhead(Engine& engine, const File& file, Cache cache, size_t budget_bytes)
    : engine_(engine),
      file_(file),
      cache_(cache),
      pool_(*file.slice(0, std::min(kWindowBytes, file.size())),
            static_cast<size_t>(budget_bytes / kWindowBytes)) {}

Result<void> ReadAhead::read(Extent range, std::byte* data, const Destination& to, bool may_read_ahead) {
  const auto start = std::chrono::steady_clock::now();
  Windows dropped;  // Destroyed without the lock, since that waits for their loads.
  Windows claimed = claim(range, may_read_ahead, dropped);
  dropped.clear();

  uint64_t at = range.offset;
  for (std::shared_ptr<Window>& held : claimed) {
    const std::shared_ptr<Window> window = std::move(held);
    // A window's failure is ignored, since it may lie in bytes that nobody wants. If it doesn't, the read
    // below fails too.
    const Result<Report> loaded = window->load->wait();
    if (!loaded) continue;
    const uint64_t from = std::max(at, window->range.offset);
    const uint64_t end = std::min(end_of(range), end_of(window->range));
    if (auto done = read_itself({at, from - at}, to.after(at - range.offset)); !done) return done;
    std::memcpy(data + (from - range.offset), window->buffer->data() + (from - window->range.offset),
                static_cast<size_t>(end - from));
    count(*loaded, end - from);
    at = end;
  }
  if (auto done = read_itself({at, end_of(range) - at}, to.after(at - range.offset)); !done) return done;

  const std::lock_guard lock(mutex_);
  start_windows();
  report_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return {};
}

bool ReadAhead::holds(uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  return !windows_.empty() && windows_.front()->range.offset <= offset &&
         offset < end_of(windows_.back()->range);
}

Report ReadAhead::report() const {
  const std::lock_guard lock(mutex_);
  return report_;
}

// Follows the run, and gives the windows that `range` touches, in order.
ReadAhead::Windows ReadAhead::claim(Extent range, bool may_read_ahead, Windows& dropped) {
  const std::lock_guard lock(mutex_);
  Windows claimed;
  for (const auto& window : windows_) {
    if (window->range.offset < end_of(range) && range.offset < end_of(window->range))
      claimed.push_back(window);
  }
  const bool is_near = range.offset <= run_end_ + kWindowBytes && run_end_ <= range.offset + kWindowBytes &&
                       end_of(range) > run_end_;
  if (may_read_ahead && (is_near || !claimed.empty())) {
    run_end_ = std::max(run_end_, end_of(range));
    run_bytes_ += range.length;
    stray_bytes_ = 0;
  } else {
    stray_bytes_ += range.length;
  }
  if (stray_bytes_ >= kTellingBytes) {
    run_end_ = end_of(range);
    run_bytes_ = stray_bytes_ = 0;
  }
  while (!windows_.empty() && (run_bytes_ == 0 || end_of(windows_.front()->range) <= run_end_)) {
    dropped.push_back(windows_.front());
    windows_.pop_front();
  }
  return claimed;
}

// Call it with the lock held. The distance grows with the run, so that a short one wastes little. Whatever
// fails here is left for the read that wants those bytes.
void ReadAhead::start_windows() try {
  uint64_t offset =
      windows_.empty() ? run_end_ - run_end_ % file_.alignment() : end_of(windows_.back()->range);
  if (from_cache_ || run_bytes_ < kTellingBytes || std::max(offset, run_end_) == file_.size())
    return pool_.free_spares();
  const uint64_t end = std::min(file_.size(), run_end_ + 4 * std::min(run_bytes_, file_.size()));
  for (; offset < end; offset += kWindowBytes) {
    auto window = std::make_shared<Window>(pool_);
    if (!window->buffer) return;
    window->range = {offset, std::min(kWindowBytes, file_.size() - offset)};
    Result<Load> load =
        engine_.submit({{file_, offset, window->range.length, *window->buffer}}, {.cache = cache_});
    if (!load) return;
    window->load = std::move(*load);
    report_.bytes_read += window->range.length;
    windows_.push_back(std::move(window));
  }
} catch (const std::bad_alloc&) {
  return;
}

Result<void> ReadAhead::read_itself(Extent range, const Destination& to) {
  if (range.length == 0) return {};
  const Result<Report> loaded = engine_.load(*file_.slice(range.offset, range.length), to,
                                             {.cache = cache_, .priority = Priority::High});
  if (!loaded) return loaded.error();
  count(*loaded, 0);
  return {};
}

// Adds to the report. Unless `bytes_copied` is 0, `loaded` is the report of the window that they came from.
void ReadAhead::count(const Report& loaded, uint64_t bytes_copied) {
  const bool was_buffered = loaded.bytes_buffered > loaded.bytes / 2;
  const std::lock_guard lock(mutex_);
  if (loaded.bytes >= 8 * file_.alignment()) from_cache_ = was_buffered;  // Edges are always buffered.
  if (bytes_copied > 0) {
    report_.bytes += bytes_copied;
    (was_buffered ? report_.bytes_buffered : report_.bytes_staged) += bytes_copied;
  } else {
    detail::add_work(report_, loaded);
  }
  detail::add_ways(report_, loaded);
}

}  // namespace weightlift::adapters
