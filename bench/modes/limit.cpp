#include "modes/limit.h"

#include <algorithm>

#include <weightlift/engine.h>

#include "check.h"
#include "modes/fio.h"
#include "statistics.h"

namespace weightlift::bench {
namespace {

class Discard final : public Sink {
 public:
  uint64_t size() const noexcept override { return UINT64_MAX; }
  void write(Chunk /*chunk*/, Done done) noexcept override { done({}); }
};

}  // namespace

double discard_speed(const Subject& subject, uint32_t depth) {
  // One load may use only three quarters of the staging memory.
  Engine engine = must(Engine::create(
      {.chunk_bytes = 1 << 20, .depth = depth, .staging_bytes = (size_t{depth} * 4 / 3 + 2) << 20}));
  Discard discard;
  const Report report = must(engine.load(subject.open_file(), discard, {.cache = Cache::Direct}));
  return static_cast<double>(report.bytes) / report.seconds;
}

void Limit::run_round(const Subject& subject, const std::function<void(double)>& on_run) {
  // fio's clock counts milliseconds, and it would read a tmpfs with no complaint.
  if (!fio_) fio_ = subject.size() >= 16 << 20 && discard_speed(subject, 8) > 0 && fio_speed(subject, 8);
  for (const uint32_t depth : {8U, 32U, 128U}) {
    subject.prepare(CacheState::Cold);  // Some filesystems serve direct reads from the cache.
    const std::optional<double> speed = *fio_ ? fio_speed(subject, depth) : discard_speed(subject, depth);
    if (!speed) throw std::runtime_error("fio stopped working");
    on_run(static_cast<double>(subject.size()) / *speed);
    speeds_[depth].push_back(*speed);
  }
}

uint32_t Limit::best_depth() const {
  const auto slower = [](const auto& a, const auto& b) { return median(a.second) < median(b.second); };
  return std::max_element(speeds_.begin(), speeds_.end(), slower)->first;
}

}  // namespace weightlift::bench
