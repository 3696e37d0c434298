#pragma once

#include <chrono>
#include <cstdint>

#include <weightlift/export.h>

namespace weightlift {

/// Is told of each piece of a load's work as it ends, to draw a timeline. The caller keeps it alive until the
/// load has ended.
class WEIGHTLIFT_EXPORT Tracer {
 public:
  /// The kinds of work whose times a Report adds up. Later releases may add more.
  enum class Work { Storage, Fault, Copy, Sink };

  struct Span {
    Work work = Work::Storage;
    /// From when the work was handed out until the engine heard of its end.
    std::chrono::steady_clock::time_point begin;
    std::chrono::steady_clock::time_point end;
    /// The file's name, valid during the call, and a range of the whole file. Null and 0 for work on no
    /// particular bytes, such as Sink::begin().
    const char* file = nullptr;
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  virtual ~Tracer() = default;

  /// Called on the thread that runs all of an engine's loads, so it must be quick, and must not wait for or
  /// destroy a load. Spans overlap.
  virtual void record(const Span& span) noexcept = 0;
};

}  // namespace weightlift
