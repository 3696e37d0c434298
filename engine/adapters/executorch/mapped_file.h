#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>

#include <weightlift/engine.h>

namespace weightlift::adapters {

// Lends ranges of a read-only mapping of one file, to any number of threads, while it is being filled.
class MappedFile {
 public:
  // The engine outlives it. `memory_room` is how much of the page cache it may fill unasked. May throw a
  // Failure.
  MappedFile(Engine& engine, const File& file, Cache cache, uint64_t memory_room);

  // Waits until a range within the file is resident. The bytes may outlive this object.
  Result<std::shared_ptr<const std::byte>> lend(Extent range);

  Report report() const;

 private:
  Read read_of(Extent range) const;

  Engine& engine_;
  File file_;
  Cache cache_;
  std::shared_ptr<Buffer> mapping_;
  std::optional<Load> fill_;  // Of the whole file.

  mutable std::mutex mutex_;
  Report lent_;
};

}  // namespace weightlift::adapters
