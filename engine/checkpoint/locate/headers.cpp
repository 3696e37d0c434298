#include "checkpoint/locate/headers.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "checkpoint/refusal.h"
#include "common/soft_limit.h"
#include "common/thread.h"

namespace weightlift::detail::checkpoint {
namespace {

constexpr size_t kMostScanningThreads = 32;

// With the caller's. Each needs a few descriptors, and address space for a stack, a heap and a header.
size_t scanning_threads(size_t shards) {
  if (shards < 2) return 1;
  return static_cast<size_t>(std::min<uint64_t>(
      {shards, kMostScanningThreads, soft_limit(RLIMIT_NOFILE) / 32, soft_limit(RLIMIT_AS) / (512 << 20)}));
}

// Threads take shards in order, and finish each one that they take. So all that come before a shard that was
// refused have an outcome too, and which refusal is reported doesn't depend on the threads' timing.
class Scans {
 public:
  Scans(size_t count, const std::function<Scanned(size_t)>& scan) : scan_(scan), outcomes_(count) {}

  static const char* thread_name() { return "weightlift-open"; }

  void work() noexcept {
    while (!refused_.load() && tensors_.load() <= kMostTensors) {
      const size_t index = next_++;
      if (index >= outcomes_.size()) return;
      const Result<Scanned>& outcome = outcomes_[index].emplace(result_of([&] { return scan_(index); }));
      if (outcome) {
        tensors_ += outcome->outline.tensors;
      } else {
        refused_.store(true);
      }
    }
  }

  // Once every thread has ended.
  std::vector<Scanned> take() {
    std::vector<Scanned> headers;
    uint64_t tensors = 0;
    for (std::optional<Result<Scanned>>& outcome : outcomes_) {
      if (!outcome) break;
      const Scanned& header = headers.emplace_back(or_throw(std::move(*outcome)));
      tensors += header.outline.tensors;
      if (tensors > kMostTensors) refuse_over_limit(header.prefix.name(), "tensors", kMostTensors);
    }
    return headers;
  }

 private:
  const std::function<Scanned(size_t)>& scan_;
  std::vector<std::optional<Result<Scanned>>> outcomes_;  // Each is written only by the thread that took it.
  std::atomic<size_t> next_ = 0;
  std::atomic<uint64_t> tensors_ = 0;
  std::atomic<bool> refused_ = false;
};

}  // namespace

std::vector<Shard> read_headers(size_t count, const std::function<Scanned(size_t)>& scan) {
  Scans scans(count, scan);
  std::array<pthread_t, kMostScanningThreads> threads{};
  const size_t wanted = scanning_threads(count);
  size_t started = 0;
  // If no thread can be had, this one does it all.
  while (started + 1 < wanted && start_thread<&Scans::work>(threads[started], scans) == 0) ++started;
  scans.work();
  while (started > 0) pthread_join(threads[--started], nullptr);

  std::vector<Shard> shards;
  shards.reserve(count);
  for (Scanned& header : scans.take()) shards.push_back(Shard::from(std::move(header)));
  return shards;
}

}  // namespace weightlift::detail::checkpoint
