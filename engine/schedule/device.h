#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/clock.h"
#include "base/priority.h"
#include "schedule/limits.h"
#include "schedule/own_staging.h"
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
    Streams::Choice stream{};  // Its file is null unless the read is streamed.
    bool continues = false;    // Its handle has just read the bytes before, so it goes ahead of the line.
    StagingPool* own_pool = nullptr;  // Where the slot comes from, if not from the pool that devices share.
    size_t slots_held = 0;            // By the job, of that kind.
  };

  Turn(Job& job, Priority priority) : job_(job), priority_(priority) {}

  Job& job() const { return job_; }
  const Demand& demand() const { return demand_; }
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

// One filesystem or block device, and all the flow control for it: whose turn is next, and whether it can
// start within the numbers that its Tuner has learned. Devices share no limit but the staging memory, so one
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
  Device(const Limits& limits, Platform& platform, Parts parts)
      : limits_(limits), clock_(platform), parts_(std::move(parts)), own_staging_(limits_, platform) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;

  const Limits& limits() const { return limits_; }
  Tuner& tuner() { return tuner_; }
  OwnStaging& own_staging() { return own_staging_; }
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

  // Whether the device has a handle free, and a stream that it could spare or take from a lower priority.
  bool could_stream(Streams::Choice choice, Priority priority) const;

  // Gives the transfer a slot. Only in a turn for one. End the claim when its read is complete, or dropped.
  void claim_slot(Transfer& transfer, StagingPool* own_pool, bool for_callbacks);
  void end_claim(Transfer& transfer) { claims_.withdraw(transfer.claim()); }

  // Only in a turn for that read. It counts as in flight until read_ended(), even while it is paused.
  // If it is streamed, and gets another handle than number 0, that takes the place of its descriptor.
  void start_read(Transfer& transfer);
  void read_ended(Transfer& transfer);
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

  // Gives back the threads and the memory that haven't been used since the last call. Returns whether any
  // remain.
  bool release_if_idle();

 private:
  // The jobs of one priority.
  struct Tier {
    Fifo<Turn>& line(const Turn::Demand& demand) {
      return lines[2 * static_cast<size_t>(demand.need) + (demand.stream.file != nullptr ? 1 : 0)];
    }

    // Two for each need. The second is for streamed reads, so that none which waits holds up a deep one.
    std::array<Fifo<Turn>, 2 * (static_cast<size_t>(Need::CallbackSlot) + 1)> lines;
    size_t prefaults = 0;
    uint32_t streams = 0;
  };

  Turn* choose(const Tier& tier) const;
  Turn* first_that_can_go(const Fifo<Turn>& line) const;
  bool may_read(const Turn& turn) const;
  bool has_room(bool on_ring) const;
  bool may_have_slot(const Turn::Demand& demand) const;

  Limits limits_;
  const Clock& clock_;
  Parts parts_;
  Tuner tuner_{limits_};
  OwnStaging own_staging_;
  Streams streams_;

  ByPriority<Tier> tiers_;
  uint64_t last_number_ = 0;

  uint32_t reads_in_flight_ = 0;  // With the copies, and with those that are paused.
  uint32_t reads_on_pool_ = 0;
  uint32_t copies_in_flight_ = 0;
  uint64_t bytes_in_flight_ = 0;  // Without the copies and the streams.
  Fifo<Claim> claims_;            // The oldest first.

  Fifo<Transfer> paused_;
  Time pause_end_ = kNever;
};

}  // namespace weightlift::detail
