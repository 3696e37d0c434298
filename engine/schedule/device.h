#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/clock.h"
#include "base/priority.h"
#include "schedule/limits.h"
#include "schedule/shared_ring.h"
#include "schedule/transfer.h"

namespace weightlift::detail {

// What a job asks of a device.
enum class Need {
  Cut,           // To cut more chunks, and fault their pages in.
  Copy,          // To copy a chunk from the page cache.
  Read,          // To read a chunk that has memory to go to.
  MemorySlot,    // To read a chunk into a slot of the engine's, for a load that has no sink or observer.
  CallbackSlot,  // To read a chunk into a slot of the engine's, for a load that has one.
};

// A job's place in one of a device's lines.
class Turn : public Linked<Turn> {
 public:
  struct Demand {
    Need need = Need::Cut;
    bool on_ring = false;
    size_t slots_held = 0;  // By the job.
  };

  Turn(Job& job, Priority priority) : job_(job), priority_(priority) {}

  Job& job() const { return job_; }
  Need need() const { return demand_.need; }
  // Gives up its place, if it has one.
  void leave();

 private:
  friend class Device;

  Job& job_;
  Priority priority_;
  Demand demand_;
  Fifo<Turn>* line_ = nullptr;
  uint64_t number_ = 0;  // Orders the turns of different lines.
};

// One filesystem or block device, and all the flow control for it: which queue a read goes to, how large it
// is, how many are in flight, and whose turn is next. Devices share no limit but the staging memory, so one
// that stalls holds up no other.
//
// A read is handed to a queue only when it can start. All others are still with their jobs, where a higher
// priority overtakes them and a cancel drops them. For the scheduler's thread.
class Device {
 public:
  // A device whose read has kept a slot for this long is taken to have stalled.
  static constexpr std::chrono::milliseconds kStallTime{250};

  struct Parts {
    SharedRing* ring = nullptr;       // Null if the engine has no io_uring.
    std::unique_ptr<ReadQueue> pool;  // Null if the engine has only io_uring.
    std::unique_ptr<Helpers> helpers;
    std::shared_ptr<StagingPool> staging;
  };
  Device(const Limits& limits, const Clock& clock, Parts parts)
      : limits_(limits), clock_(clock), parts_(std::move(parts)) {}

  const Limits& limits() const { return limits_; }
  // For tasks that wait for this device.
  Helpers& helpers() const { return *parts_.helpers; }

  // Puts `turn` in the line for its demand. It keeps its place if it is in that line already.
  void line_up(Turn& turn, Turn::Demand demand);
  // Removes and returns the turn that should be taken next, or null if none can be now. A higher priority
  // comes first, and within a priority the turn that has waited longest. None is lower than `lowest`.
  Turn* next_turn(Priority lowest);

  bool may_prefault(Priority priority) const { return tiers_[priority].prefaults < limits_.lookahead(); }
  void prefault_started(Priority priority) { ++tiers_[priority].prefaults; }
  void prefault_ended(Priority priority) { --tiers_[priority].prefaults; }

  // Whether a load that is reading `staged_bytes` into slots may start another such read.
  bool may_stage_more(uint64_t staged_bytes) const { return staged_bytes < limits_.staged_bytes_in_flight; }
  // Gives the transfer a slot. Only in a turn for one. End the claim when its read is complete, or dropped.
  void claim_slot(Transfer& transfer, bool for_callbacks);
  void end_claim(Transfer& transfer) { claims_.remove(transfer.claim()); }

  // Only in a turn for that read. It counts as in flight until read_ended(), even while it is paused.
  void start_read(Transfer& transfer);
  void read_ended(const Transfer& transfer);
  Fifo<Request> reap_pool() const;

  void pause(Transfer& transfer);
  // The paused transfers, if their pause is over.
  Fifo<Transfer> take_resumed();
  Time pause_end() const { return pause_end_; }

  // For sharing the staging memory among devices.
  const StagingPool& staging() const { return *parts_.staging; }
  void use_staging(const std::shared_ptr<StagingPool>& staging) { parts_.staging = staging; }
  bool has_claims() const { return !claims_.empty(); }
  // Whether a read could start, if only there were more free slots.
  bool lacks_slots() const;
  // When the device counts as stalled, unless its oldest claim ends before.
  Time stall_time() const { return has_claims() ? claims_.front()->since + kStallTime : kNever; }

  // Ends threads that have had no work since the last call. Returns whether any remain.
  bool release_if_idle() const;

 private:
  // The jobs of one priority.
  struct Tier {
    Fifo<Turn>& line(Need need) { return lines[static_cast<size_t>(need)]; }
    const Fifo<Turn>& line(Need need) const { return lines[static_cast<size_t>(need)]; }

    std::array<Fifo<Turn>, static_cast<size_t>(Need::CallbackSlot) + 1> lines;
    size_t prefaults = 0;
  };

  Turn* choose(const Tier& tier) const;
  Turn* first_that_can_go(const Tier& tier, Need need) const;
  bool has_room(bool on_ring) const;
  bool may_have_slot(const Turn::Demand& demand) const;

  Limits limits_;
  const Clock& clock_;
  Parts parts_;

  ByPriority<Tier> tiers_;
  uint64_t next_number_ = 0;

  uint32_t reads_in_flight_ = 0;  // With the copies, and with those that are paused.
  uint32_t reads_on_pool_ = 0;
  uint32_t copies_in_flight_ = 0;
  uint64_t bytes_in_flight_ = 0;  // Without the copies.
  Fifo<Claim> claims_;            // The oldest first.

  Fifo<Transfer> paused_;
  Time pause_end_ = kNever;
};

}  // namespace weightlift::detail
