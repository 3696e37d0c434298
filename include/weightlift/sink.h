#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include <weightlift/export.h>
#include <weightlift/result.h>

namespace weightlift {

/// Memory that the CPU can't address, such as a GPU's. The caller keeps it alive until its load has ended.
///
/// A load calls begin(), write() for each chunk, then finish(), from the engine's threads and never two at
/// once. Loads that share a sink do call it at the same time. A call may block, but must not wait for or
/// destroy a load of that engine. An error from any of them fails the load with that error.
///
/// Slow sinks hold staging memory and threads. That can delay other loads with a sink or an observer, but
/// never stops a load that has neither.
class WEIGHTLIFT_EXPORT Sink {
 public:
  /// `size` bytes that belong at `offset` in the sink.
  struct Chunk {
    uint64_t offset = 0;
    const std::byte* data = nullptr;
    size_t size = 0;
  };

  /// Host memory that the sink lends to a load.
  struct Staging {
    void* data = nullptr;
    size_t size = 0;
  };

  using Done = std::function<void(Result<void>)>;

  virtual ~Sink() = default;

  /// How many bytes the sink holds; a read that doesn't fit is refused. Called on the submitting thread.
  virtual uint64_t size() const noexcept = 0;

  virtual Result<void> begin() noexcept { return {}; }

  /// Called after begin(). May lend the load about `wanted` bytes to stage through: pinned memory, say. Lend
  /// them to no other load until take_back(), which comes just before finish(). A load takes one loan, from
  /// the first of its sinks to offer. It passes over one that can't hold a 4096-aligned chunk (half of
  /// `wanted`, aligned, always can) or refuses direct reads, and where distant storage needs more in flight.
  /// So write() must also take chunks that lie elsewhere.
  virtual Staging lend(size_t /*wanted*/) noexcept { return {}; }
  virtual void take_back(Staging /*lent*/) noexcept {}

  /// Chunks come in any order. Call `done` exactly once, now or later and from any thread, when the bytes
  /// have arrived or never will. `chunk.data` is valid until then, and the load can't end before. `done` must
  /// not wait for another write() or for finish(): neither may come until it has been called.
  virtual void write(Chunk chunk, Done done) noexcept = 0;

  /// Called once if begin() succeeded, after every `done` and before the fence. `complete` is false if the
  /// load has failed or was cancelled.
  virtual Result<void> finish(bool /*complete*/) noexcept { return {}; }
};

}  // namespace weightlift
