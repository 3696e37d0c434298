#pragma once

#include <weightlift/options.h>
#include <weightlift/result.h>

#include "base/errors.h"
#include "base/fifo.h"

namespace weightlift::detail {

class Job;
class Transfer;

// A message to the scheduler's thread. It is a member of whatever it is about, so posting it can't fail.
struct Event : Linked<Event> {
  enum class Kind {
    Submitted,
    CancelRequested,
    JobTaskDone,
    TransferReturned,  // From a helper, or from the sinks.
  };

  Event() = default;
  Event(Kind what, Job& about, Transfer* part = nullptr) : kind(what), job(&about), transfer(part) {}

  Kind kind = Kind::Submitted;
  Job* job = nullptr;
  Transfer* transfer = nullptr;
};

// Work that is too slow for the scheduler's thread. A task carries its inputs and its results, and belongs to
// the helper until its event arrives. It writes nothing else of its job.
class Task : public Linked<Task> {
 public:
  // On the helper's thread. Afterwards the helper posts `done`.
  void run() noexcept {
    outcome = without_throwing([this] { return work(); });
  }

  // For run() to call. What it returns or throws becomes the outcome.
  virtual Result<void> work() = 0;

  Priority priority = Priority::Normal;
  Event done;
  Result<void> outcome;

 protected:
  ~Task() = default;
};

// A bounded set of threads that run tasks, the highest priority first. For the scheduler's thread.
class Helpers {
 public:
  virtual ~Helpers() = default;

  // The task may wait until flush().
  virtual void post(Task& task) = 0;
  virtual void flush() = 0;
  // Takes a task back, or returns false if it has started.
  virtual bool withdraw(Task& task) = 0;
  // Ends the threads if they have had no work since the last call. Returns whether any remain.
  virtual bool release_if_idle() = 0;
};

}  // namespace weightlift::detail
