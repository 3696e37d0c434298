// Loads into memory that isn't ordinary: the ratios that docs/performance.md quotes for devices.

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>

#include <weightlift/engine.h>

#include "check.h"
#include "machine/device_memory.h"
#include "statistics.h"
#include "suites/race.h"

namespace weightlift::bench {
namespace {

using Allocate = std::unique_ptr<machine::DeviceMemory> (*)(uint64_t);

// A stand-in for a mapped dma-buf: small pages, of which one in each MiB is secret. So no direct read of a
// chunk can be pinned, and yet the memory stays under the usual limit on locked memory.
std::shared_ptr<void> map_unpinnable(size_t size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED, "map", "the stand-in");
  const std::shared_ptr<void> memory(start, [size](void* mapping) { munmap(mapping, size); });
  madvise(start, size, MADV_NOHUGEPAGE);
  const UniqueFd secret(static_cast<int>(syscall(SYS_memfd_secret, 0)));
  require(secret && ftruncate(secret.get(), static_cast<off_t>(size)) == 0, "make", "memfd_secret");
  for (size_t at = 0; at < size; at += 1 << 20) {
    require(mmap(static_cast<std::byte*>(start) + at, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 secret.get(), static_cast<off_t>(at)) != MAP_FAILED,
            "map", "memfd_secret");
  }
  return memory;
}

void unpinnable(benchmark::State& state) {
  constexpr size_t kBytes = 1536 << 20;
  const std::shared_ptr<void> mapping = map_unpinnable(kBytes);
  const std::span memory(static_cast<std::byte*>(mapping.get()), kBytes);
  const Race race(state, CacheState::Cold,
                  {{"bare", mode_named("auto"), memory, kBytes},
                   {"hinted", mode_named("auto"), {memory, MemoryHint::Unpinnable}, kBytes},
                   {"refused", mode_named("uring-direct"), memory, kBytes}},  // Tries in place first.
                  true);
  for (const std::string label : {"bare", "hinted", "refused"}) {
    race.show_ratios(label, {"limit"});
    state.counters[label + "_most_extra_MiB"] = quantile(race[label].peak_bytes, 1) / kMiB;
    state.counters[label + "_most_cached_%"] = 100 * quantile(race[label].cached_share, 1);
  }
}

// A mode that fills a device's memory. After the timing that is read back for the check, and then spoiled so
// that stale bytes can't pass.
Mode into_device(const std::string& name, machine::DeviceMemory& device,
                 const std::function<Delivery(const Subject&)>& fill) {
  const auto load = [&device, fill](const Subject& subject, Memory /*unused*/) -> Delivery {
    const Memory copy = touched_memory(subject.size());
    const auto read_back = [&device, copy] {
      std::fill(copy.begin(), copy.end(), std::byte{1});
      Buffer loaded = must(Buffer::allocate(copy.size()));
      device.read(0, {loaded.data(), loaded.size()});
      device.write(copy);
      std::copy_n(loaded.data(), loaded.size(), copy.begin());
    };
    return {copy, fill(subject).owner, read_back};
  };
  return {.name = name, .load = load};
}

Mode through_sink(machine::DeviceMemory& device) {
  return into_device("sink", device, [&device](const Subject& subject) {
    must(must(Engine::create()).load(subject.open_file(), device.sink()));
    return Delivery();
  });
}

// `memory` is for the read, which allocates if it is empty.
Mode read_then_write(machine::DeviceMemory& device, Memory memory) {
  return into_device("read, then write", device, [&device, memory](const Subject& subject) {
    Delivery read = mode_named("read").load(subject, memory);
    device.write(read.bytes);
    return read;
  });
}

void add_device(const std::string& name, Allocate allocate) {
  for (const CacheState cache : {CacheState::Cold, CacheState::Warm}) {
    add_benchmark("devices/" + name + "/" + name_of(cache), [=](benchmark::State& state) {
      const std::unique_ptr<machine::DeviceMemory> device = allocate(kTwoGiB);
      touched_memory(kTwoGiB);
      Buffer host = must(Buffer::allocate(kTwoGiB));
      const Memory ready({host.data(), host.size()});
      read_exactly(subject_of(kTwoGiB).open_descriptor().get(), ready, 0, subject_of(kTwoGiB).path());
      const std::shared_ptr<void> pinned = device->pin(ready);
      const Mode copy_alone = into_device("copy", *device, [&](const Subject&) {
        device->write(ready);
        return Delivery();
      });
      const bool cold = cache == CacheState::Cold;
      const Race race(state, cache,
                      {{"sink", through_sink(*device)},
                       {"read-write", read_then_write(*device, {})},
                       {"read-write-ready", read_then_write(*device, ready)},
                       {"copy", copy_alone}},
                      cold);
      race.show_ratios("sink", {"read-write", "read-write-ready", "copy"});
      if (cold) race.show_ratios("sink", {"limit"});
      state.counters["sink_cpu_s/GB"] = median(race["sink"].cpu_seconds_per_gb);
      state.counters["sink_most_extra_MiB"] = quantile(race["sink"].peak_bytes, 1) / kMiB;
      state.SetLabel(race.label().empty() ? device->device_name()
                                          : device->device_name() + "; " + race.label());
    })->Iterations(kRounds);
  }
}

}  // namespace

void add_devices() {
  add_benchmark("devices/unpinnable", unpinnable)->Iterations(15);
  add_device("opencl", machine::allocate_opencl);
  add_device("cuda", machine::allocate_cuda);
}

}  // namespace weightlift::bench
