#pragma once

// What helpers do with a chunk once it has been read into a slot.

#include <atomic>
#include <cstddef>

#include <weightlift/observer.h>

#include "base/mailbox.h"
#include "plan/plan.h"
#include "schedule/task.h"

namespace weightlift::detail {

// A chunk whose bytes are in a slot. The batch and the chunk don't change while a helper has it.
struct StagedChunk {
  const Batch* batch = nullptr;
  const Chunk* chunk = nullptr;
  std::byte* slot = nullptr;
};

// Copies the pieces of a staged chunk that are bound for memory.
void copy_to_memory(const StagedChunk& staged);

struct CopyTask final : Task {
  Result<void> work() override;

  StagedChunk staged;
};

// Shows a staged chunk to a load's observer, and writes its pieces that are bound for sinks.
class Handover : public Linked<Handover> {
 public:
  // `done` is posted to `events` once the sinks have finished with the slot.
  void prepare(StagedChunk staged, Mailbox<Event>& events, const Event& done);

  // On a helper. If `so_far` is an error, it calls nobody and fails with that. Returns `so_far` or the
  // observer's error: a sink's may come later.
  Result<void> run(Observer* observer, Result<void> so_far);

  // Once `done` has arrived.
  const Result<void>& outcome() const { return outcome_; }

 private:
  void write_to_sinks();
  void end_write(Result<void> outcome);

  StagedChunk staged_;
  Mailbox<Event>* events_ = nullptr;
  Event done_;
  std::atomic<size_t> unfinished_writes_ = 0;
  std::atomic<bool> failed_ = false;
  Result<void> outcome_;  // Written only by the thread that sets `failed_`.
};

}  // namespace weightlift::detail
