#pragma once

#include <chrono>
#include <cstdint>

namespace weightlift::bench {

struct Cost {
  double seconds = 0;
  double cpu_seconds = 0;   // Of every thread, in user space and in the kernel.
  uint64_t peak_bytes = 0;  // How far the process's resident memory rose.
};

// Measures the whole process from its construction on, so nothing else may run in it meanwhile.
class Meter {
 public:
  Meter();
  Cost read() const;

 private:
  uint64_t resident_bytes_;
  double cpu_seconds_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace weightlift::bench
