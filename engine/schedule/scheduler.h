#pragma once

#include <array>
#include <functional>

#include "base/mailbox.h"
#include "memory/staging_ring.h"
#include "queue/read_queue.h"
#include "schedule/job.h"

namespace weightlift::detail {

// Decides what is read when, for every load of an engine, and when a load has ended. It runs on one thread
// and never waits: reads go to a queue, and all else that is slow to a helper. So tests can drive the very
// same code, step by step, from a seed.
class Scheduler {
 public:
  struct Parts {
    ReadQueue* ring = nullptr;  // Either may be null. The ring comes first.
    ReadQueue* pool = nullptr;
    Mailbox<Chore>& mailbox;
    std::function<void(Chore&)> send_to_helper;
    StagingRing& staging;
    Settings settings;
  };
  explicit Scheduler(Parts parts) : parts_(std::move(parts)) {}

  // Takes in all that has happened, and starts all that can be started.
  void step();

  // Reads that were told to try again wait here, until the caller has let some time pass.
  bool has_paused() const { return !paused_.empty(); }
  void resume_paused();

  // Cancels every load, present or to come, from the next step on.
  void shut_down() { shutting_down_ = true; }
  bool idle() const;

 private:
  // The jobs of one priority.
  struct Tier {
    Fifo<Job> jobs;
    size_t prefaults = 0;
  };
  Tier& tier_of(const Job& job);

  void on_chore(Chore& chore);
  void admit(Job& job);
  Result<void> take_loan(Job& job) const;
  void on_read(Transfer& transfer);

  void start_reads();
  bool start_read(Job& job);
  bool start_from_drive(Job& job);
  bool has_room_on_drive() const;
  bool has_room_for_copy() const;
  void leave_flight(const Transfer& transfer);
  void submit(Transfer& transfer);

  bool tend_jobs();
  void send(Chore* chore) const;

  Parts parts_;
  std::array<Tier, 3> tiers_;  // The highest priority first.
  Fifo<Transfer> paused_;
  uint32_t reads_in_flight_ = 0;
  uint64_t bytes_in_flight_ = 0;
  uint32_t copies_in_flight_ = 0;
  bool shutting_down_ = false;
};

}  // namespace weightlift::detail
