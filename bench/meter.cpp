#include "meter.h"

#include <algorithm>
#include <ctime>
#include <fstream>

#include "check.h"
#include "common/memory_room.h"

namespace weightlift::bench {
namespace {

uint64_t peak_resident_bytes() {
  const std::optional<uint64_t> kibibytes = detail::number_in("/proc/self/status", "VmHWM:");
  if (!kibibytes) throw std::runtime_error("can't learn about memory from '/proc/self/status'");
  return *kibibytes << 10U;
}

// Lowers the peak to what is resident now, and returns that.
uint64_t reset_peak() {
  require(static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush),
          "reset the peak memory through", "/proc/self/clear_refs");
  return peak_resident_bytes();
}

double cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

Meter::Meter()
    : resident_bytes_(reset_peak()), cpu_seconds_(cpu_seconds()), start_(std::chrono::steady_clock::now()) {}

Cost Meter::read() const {
  return {.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(),
          .cpu_seconds = cpu_seconds() - cpu_seconds_,
          .peak_bytes = std::max(peak_resident_bytes(), resident_bytes_) - resident_bytes_};
}

}  // namespace weightlift::bench
