#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "file/parking.h"
#include "memory/prefault.h"
#include "memory/staging.h"
#include "plan/plan.h"
#include "queue/read_queue.h"
#include "schedule/delivery.h"
#include "schedule/streams.h"
#include "schedule/task.h"

namespace weightlift::detail {

// Says that a transfer has one of the slots that devices share, and that its read isn't complete. The slot
// outlives the claim: it is given back only when its bytes have been delivered.
struct Claim : Linked<Claim> {
  Time since;
};

// A transfer's place in a stream: a chain of neighbouring chunks that are read one after another.
struct StreamLink {
  Transfer* successor = nullptr;
  bool has_predecessor = false;
  bool waits = false;        // Its predecessor hasn't been read yet.
  bool waits_apart = false;  // It does so outside the order of its job's other chunks, which may pass it.
};

// What a device knows of a transfer's latest read.
struct Flight {
  Streams::Choice stream;  // Its file is null unless the read is streamed.
  Priority priority = Priority::Normal;
  uint32_t handle = 0;
  Tuner::Read lesson{};
};

// One chunk, from the moment that it is cut until its bytes have been delivered. As a Request it describes
// its latest read, of which it may need several.
class Transfer final : public Request {
 public:
  enum class State {
    Waiting,      // In its job's feed, for its first read or for another.
    Prefaulting,  // In the feed too, while a helper faults in its destination.
    Reading,      // In a queue.
    Paused,       // With its device, after a transient error.
    Read,         // Its bytes are in the destination or in its slot.
    Copying,      // A helper copies from its slot to memory.
    AwaitingCallbacks,
    InCallbacks,  // With the observer or the sinks.
    Done,
  };

  enum class Verdict {
    Complete,  // The wanted bytes are in memory.
    Again,     // Read on at once.
    Fetched,   // It is in the page cache now, unless that failed. Call expect_cached(), and read it.
    Later,     // Read on after a pause.
    StepDown,  // This way of reading has failed: see failure(), and then restart().
  };

  // `sequence` counts the job's chunks. `cached` if the chunk was in the page cache when it was cut.
  Transfer(Job& job, Chunk chunk, uint64_t sequence, bool cached)
      : job_(job), chunk_(std::move(chunk)), sequence_(sequence), cached_(cached) {}

  Job& job() const { return job_; }
  const Chunk& chunk() const { return chunk_; }
  uint64_t sequence() const { return sequence_; }
  State state() const { return state_; }
  // The only way in which the state changes.
  void enter(State state);

  bool cached() const { return cached_; }
  // Whether it needs neither the drive nor a slot, only a thread to copy from the page cache, or to map it.
  bool is_plain_copy() const { return cached_ && chunk_.address != nullptr; }
  // Under Cache::Keep a chunk takes two requests: one fetches it into the cache, and the next copies it. Were
  // they one, the drive would idle while all the threads copy.
  bool only_fetches() const { return chunk_.fetches && !cached_ && chunk_.route != Route::Mapped; }
  void expect_cached() { cached_ = true; }
  bool was_fetched() const { return chunk_.fetches && cached_; }
  // Takes in a plain copy that follows this one, in both the file and the span.
  void extend(const Chunk& following);

  const Slot& slot() const { return slot_; }
  bool needs_slot() const { return chunk_.address == nullptr && slot_.data == nullptr; }
  Slot exchange_slot(Slot slot) { return std::exchange(slot_, slot); }
  Claim& claim() { return claim_; }
  StreamLink& link() { return link_; }
  const StreamLink& link() const { return link_; }
  Flight& flight() { return flight_; }

  // When its latest read, prefault, copy or handover began.
  Time since() const { return since_; }
  void set_since(Time since) { since_ = since; }

  // Keeps the chunk off a route that was refused after it was cut. On a new route it starts over.
  void reroute(const Plan& plan, const Routes& routes);

  // Describes the next read, but for its descriptor, and enters Reading.
  void start_read(const OpenFile& file, bool on_ring);
  bool on_ring() const { return on_ring_; }
  // A parked file is leased from the first call to the second. If that fails, so does the read.
  void before_read() override;
  int32_t read_on_this_thread() override;
  void after_read(int32_t answer) override;

  // Decides what the latest read's result calls for. `block` is the file's.
  Verdict classify_result(uint64_t block);
  // The errno of a read that gave no bytes, or 0 if the file ended.
  int failure() const { return -result; }
  // Whether the latest read began on a block boundary, as a well-formed direct read does.
  bool began_on_boundary() const { return done_ == resume_offset_; }
  // Forgets its failed attempts, and any bytes after the last block boundary.
  void restart();

  // Each enters the state that goes with it. A TransferReturned event says when the work is done.
  Task& start_prefault(const Prefault& prefault, Priority priority);
  Task& start_copy(const Batch& batch, Priority priority);
  Handover& start_handover(const Batch& batch, Mailbox<Event>& events);
  // The task of the state Prefaulting or Copying.
  Task& task() { return state_ == State::Copying ? static_cast<Task&>(copy_) : prefault_; }
  const Prefault& prefault() const { return prefault_.prefault; }
  // Once its prefault is done, if that was asked to judge.
  std::optional<bool> got_huge_pages() const { return prefault_.got_huge_pages; }
  const Result<void>& handover_outcome() const { return handover_.outcome(); }

 private:
  struct PrefaultTask final : Task {
    Result<void> work() override;

    Prefault prefault;
    std::optional<bool> got_huge_pages;
  };

  Task& address_task(Task& task, Priority priority);

  Job& job_;
  Chunk chunk_;
  uint64_t sequence_;
  bool cached_;
  State state_ = State::Waiting;
  Slot slot_;
  Claim claim_;
  StreamLink link_;
  Flight flight_;
  Time since_;

  const OpenFile* parked_ = nullptr;
  Lease lease_;
  bool on_ring_ = false;
  uint64_t done_ = 0;           // Where in the chunk the next read starts.
  uint64_t resume_offset_ = 0;  // Where a retry restarts: `done_`, rounded down to a block for direct reads.
  uint32_t attempts_ = 0;       // Fruitless ones, since `resume_offset_` last moved.

  PrefaultTask prefault_;
  CopyTask copy_;
  Handover handover_;
};

}  // namespace weightlift::detail
