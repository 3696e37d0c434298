#include <algorithm>
#include <exception>

#include <fmt/compile.h>
#include <weightlift/engine.h>
#include <weightlift/profile.h>

#include "common/failure.h"
#include "table.h"

namespace weightlift {

using detail::ProfileTable;

namespace {

struct Choice {
  Queue queue = Queue::Auto;
  Cache cache = Cache::Auto;
  ModePerformance performance;
};

// Runs vary by several per cent, so direct reads and io_uring, which cost less, win unless clearly beaten.
Choice best_choice(const Profile& profile, Queue wanted) {
  Choice best{wanted, Cache::Auto, {}};
  const auto consider = [&](const char* mode, Queue queue, Cache cache) {
    const ModePerformance performance = profile.find(mode);
    if (wanted != Queue::Auto && wanted != queue) return;
    if (performance.bytes_per_second <= 1.1 * best.performance.bytes_per_second) return;
    best = {queue == Queue::Uring ? wanted : queue, cache, performance};
  };
  consider("uring-direct", Queue::Uring, Cache::Auto);
  consider("pool-direct", Queue::Pool, Cache::Auto);
  // With no direct mode to compare with, Auto will find out for itself.
  const Cache buffered = best.performance.bytes_per_second > 0 ? Cache::Buffered : Cache::Auto;
  consider("uring-buffered", Queue::Uring, buffered);
  consider("pool-buffered", Queue::Pool, buffered);
  return best;
}

// `name` is null for text that has none.
Result<std::shared_ptr<const ProfileTable>> parse_table(std::string_view text, const char* name) noexcept {
  return detail::without_throwing([&]() -> Result<std::shared_ptr<const ProfileTable>> {
    Result<ProfileTable> table = ProfileTable::parse(text);
    if (table) return std::make_shared<const ProfileTable>(std::move(*table));
    return detail::make_error(
        table.error().code(), 0,
        FMT_COMPILE("can't use the profile{}: {}; save a new one with 'weightlift bench --save-profile'"),
        name != nullptr ? fmt::format(FMT_COMPILE(" '{}'"), name) : "", table.error().message());
  });
}

}  // namespace

Profile::Profile(std::shared_ptr<const ProfileTable> table) noexcept : table_(std::move(table)) {}

Result<Profile> Profile::parse(std::string_view text) noexcept {
  const auto table = parse_table(text, nullptr);
  if (!table) return table.error();
  return Profile(*table);
}

Result<Profile> Profile::read(const File& file) noexcept {
  Result<Engine> engine = Engine::create({.queue = Queue::Pool});
  if (!engine) return engine.error();
  const Result<File> start = file.slice(0, std::min<uint64_t>(file.size(), ProfileTable::kMostBytes + 1));
  if (!start) return start.error();
  const Result<Loaded> loaded = engine->load(*start);
  if (!loaded) return loaded.error();
  const auto table =
      parse_table({reinterpret_cast<const char*>(loaded->buffer.data()), loaded->buffer.size()}, file.name());
  if (!table) return table.error();
  return Profile(*table);
}

ModePerformance Profile::find(std::string_view mode) const noexcept {
  const auto found = table_->modes.find(mode);
  return found != table_->modes.end() ? found->second : ModePerformance{};
}

Options Profile::best_options(Queue queue) const noexcept {
  const Choice best = best_choice(*this, queue);
  // The pool's depth is its number of threads.
  const uint32_t threads = best.queue == Queue::Pool ? std::min(best.performance.depth, 1024U) : 0;
  return {best.queue, best.performance.chunk_bytes, best.performance.depth, threads};
}

Cache Profile::best_cache(Queue queue) const noexcept { return best_choice(*this, queue).cache; }

}  // namespace weightlift
