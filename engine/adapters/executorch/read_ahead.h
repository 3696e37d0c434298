#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include <weightlift/engine.h>

#include "window_pool.h"

namespace weightlift::adapters {

// Serves blocking reads of one file, from any number of threads. While they move forwards through it, it
// loads the windows that lie ahead, within a budget, and copies from those. The rest goes straight to its
// destination.
class ReadAhead {
 public:
  // The engine outlives it.
  ReadAhead(Engine& engine, const File& file, Cache cache, size_t budget_bytes);

  // The range is within the file, and `to` is the same memory as `data`. May throw bad_alloc.
  Result<void> read(Extent range, std::byte* data, const Destination& to, bool may_read_ahead);

  // Whether a read from `offset` would now begin with a copy.
  bool holds(uint64_t offset) const;

  Report report() const;

 private:
  struct Window;
  using Windows = std::vector<std::shared_ptr<Window>>;

  Windows claim(Extent range, bool may_read_ahead, Windows& dropped);
  void start_windows();
  Result<void> read_itself(Extent range, const Destination& to);
  void count(const Report& loaded, uint64_t bytes_copied);

  Engine& engine_;
  File file_;
  Cache cache_;
  WindowPool pool_;

  mutable std::mutex mutex_;
  std::deque<std::shared_ptr<Window>> windows_;  // Each starts where the last ends.
  // A run is a series of reads that each start near the end of the last.
  uint64_t run_end_ = 0;
  uint64_t run_bytes_ = 0;
  uint64_t stray_bytes_ = 0;  // Read elsewhere since it last grew.
  bool from_cache_ = false;   // Then nothing waits for a drive, and windows would only add a copy.
  Report report_;
};

}  // namespace weightlift::adapters
