#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "schedule/arrivals.h"
#include "schedule/device_set.h"
#include "schedule/dma_buf_set.h"
#include "schedule/fork_guard.h"
#include "schedule/gate.h"
#include "schedule/load_status.h"
#include "schedule/reader.h"
#include "schedule/sink_session.h"

namespace weightlift::detail {

// What the scheduler lends to its jobs. A job that has ended uses none of it, and so may outlive it.
struct JobServices {
  // These five may be used from any thread.
  const Limits& limits;
  const Platform& platform;
  Mailbox<Event>& events;
  bool has_ring;
  std::string why_no_ring;  // A sentence for each report, or empty.

  DeviceSet& devices;
  Gate& gate;
  LentRanges& lent;
  Helpers& copiers;           // For work that never blocks.
  Helpers& callback_threads;  // For the caller's sinks and observers.
  Helpers& sync_threads;      // For dma-buf syncs, which wait for their drivers.
};

// One load, as a state machine over its parts. Its handle owns it, so that files are closed and buffers freed
// on the caller's thread. From the Submitted event until end(), only the scheduler's thread touches it,
// except through status().
class Job : public Linked<Job> {
 public:
  // In the order that a job passes through them. One that fails skips ahead to Releasing.
  enum class State {
    New,        // The scheduler has yet to hear of it.
    Gated,      // Waiting for its fences and dma-bufs.
    Preparing,  // Each of its sources in turn: see Source::prepare().
    Acquiring,  // Starting CPU access to its dma-bufs.
    Beginning,  // Beginning its sinks.
    Reading,
    Releasing,  // Ending CPU access to the dma-bufs that it didn't fill.
    Tidying,    // Dropping the pages that its probes have fetched.
    Finishing,  // Finishing its observer and sinks.
    Ended,
  };

  // A job's place in the scheduler's list of those to advance.
  struct Change : Linked<Change> {
    Job* job = nullptr;
  };

  static Result<void> check(const LoadOptions& options);

  // On the caller's thread: checks the load, and posts the job to the scheduler.
  static Result<std::unique_ptr<Job>> submit(const std::vector<Read>& reads, const LoadOptions& options,
                                             const JobServices& services);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() = default;

  LoadStatus& status() { return status_; }
  State state() const { return state_; }
  Change& change() { return change_; }

  // Each of these takes in one thing that has happened. Call advance() afterwards.
  void on_event(const Event& event);
  void on_admitted();
  void on_read(Transfer& transfer);
  void on_refused(Transfer& transfer, int error) { reader_->on_refused(transfer, error); }
  void on_resumed(Transfer& transfer) { reader_->on_resumed(transfer); }
  void on_shutdown();

  // Does all that the job can do without waiting.
  void advance();
  // Returns whether the job has failed in its turn, and so must be advanced.
  bool take_turn(Need need);

  // For a job in the state Ended. It is the scheduler's last use of it: the handle may destroy it at once.
  void end();

 private:
  Job(const std::vector<Read>& reads, Batch batch, ForkGuard fork_guard, LoadOptions options, Outcome outcome,
      const JobServices& services);
  Result<void> set_up();
  void choose_queues();

  void enter(State state);
  void cancel(const Error& error);
  Result<void> attach_to_devices();

  // Sends the state's next task, or moves to the next state. False if it can do neither yet.
  bool step();
  bool step_reading();
  void drop_deliveries();
  bool send(Task* task, Helpers& helpers);
  std::optional<Work> work_of_task() const;
  void on_task_done();

  void on_transfer_returned(Transfer& transfer);
  void on_in_memory(Transfer& transfer);
  void credit(const Transfer& transfer, bool sinks);

  const JobServices& services_;
  const LoadOptions options_;
  const Batch batch_;
  State state_ = State::New;
  Event submitted_{Event::Kind::Submitted, *this};
  Change change_;

  Outcome outcome_;
  LoadStatus status_;
  ForkGuard fork_guard_;
  Arrivals arrivals_;
  DmaBufSet dma_bufs_;
  SinkSession sinks_;
  StagingLoan loan_;
  std::vector<Source> sources_;
  std::optional<Gate::Ticket> ticket_;  // These two are made in set_up().
  std::optional<Reader> reader_;

  Fifo<Transfer> copying_;
  Task* task_ = nullptr;  // The one that is out, if any, and who has it.
  Helpers* task_helpers_ = nullptr;
  Time task_since_;
  size_t next_source_ = 0;  // In a state that visits each source.
};

}  // namespace weightlift::detail
