#include "trial.h"

#include <malloc.h>

#include <cstring>

#include "check.h"

namespace weightlift::bench {
namespace {

// A virtual machine hands free memory back to its host after a second or two. Whoever touches it next waits
// for the host, at a third of the speed, and who that is depends on the order of the runs. Touching and
// freeing as much just before each run spares them all alike. The guest's own faults and zeroing still count.
void reclaim_from_host(uint64_t bytes) {
  Buffer buffer = must(Buffer::allocate(bytes + bytes / 16));
  for (size_t at = 0; at < buffer.size(); at += 4096) buffer.data()[at] = {};
}

}  // namespace

void Series::add(uint64_t bytes, const Cost& cost) {
  bytes_per_second.push_back(static_cast<double>(bytes) / cost.seconds);
  cpu_seconds_per_gb.push_back(cost.cpu_seconds / static_cast<double>(bytes) * 1e9);
  peak_bytes.push_back(static_cast<double>(cost.peak_bytes));
}

void reach(const Subject& subject, CacheState state) {
  if (const auto why = subject.prepare(state)) throw StateNotReached(*why);
}

double run_trial(const Subject& subject, const Mode& mode, CacheState state, Memory into, Series& series) {
  reach(subject, state);
  if (!into.empty()) std::memset(into.data(), 0xa5, into.size());
#ifdef __GLIBC__
  malloc_trim(0);  // Or malloc would hand out the last trial's pages, already touched.
#endif
  const bool fills_cache = state != CacheState::Warm &&
                           (!mode.queue || mode.cache == Cache::Buffered || mode.cache == Cache::Keep);
  reclaim_from_host((into.empty() ? subject.size() : 0) + (fills_cache ? subject.size() : 0));

  const Meter meter;
  const Delivery delivery = mode.load(subject, into);
  const Cost cost = meter.read();

  series.cached_share.push_back(subject.cached_share().value_or(0));
  if (delivery.collect) delivery.collect();
  subject.verify(delivery.bytes, mode.name);
  series.add(subject.size(), cost);
  return cost.seconds;
}

}  // namespace weightlift::bench
