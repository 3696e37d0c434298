#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <weightlift/fence.h>

#include "base/mailbox.h"
#include "base/poller.h"
#include "fence/fence_source.h"

namespace weightlift::detail {

class Job;

struct DmaBufName {
  int fd = -1;
  uint64_t identity = 0;  // Equal for all descriptors of one dma-buf.
};

// Holds jobs back until their fences have signaled, and nobody else is using their dma-bufs. Each thing that
// is waited for has its own list of waiters, so its end costs time only for them. For the scheduler's thread.
//
// A dma-buf's sync would wait for the devices that use it too, but a sync can't be cancelled. And jobs take
// turns at one dma-buf, because on ARM a second job's sync could discard the first one's cached writes.
class Gate {
  struct Watch;

 public:
  // What one job waits for. Only the gate looks inside it.
  class Ticket : public Linked<Ticket> {
   public:
    // `fences` must outlive it.
    Ticket(Job& job, std::span<const Fence> fences, std::vector<DmaBufName> dma_bufs);

    Job& job() const { return *job_; }
    // Once it is admitted: an error if a fence failed.
    const Result<void>& verdict() const { return verdict_; }

   private:
    friend class Gate;

    // A place among the waiters of one watch.
    struct Wait : Linked<Wait> {
      Ticket* ticket = nullptr;
      Watch* watch = nullptr;  // Null when it isn't waiting.
    };

    Job* job_;
    std::span<const Fence> fences_;
    std::vector<DmaBufName> dma_bufs_;
    std::vector<Wait> fence_waits_;  // One for each fence.
    Wait dma_buf_wait_;              // The dma-bufs are waited for one at a time.
    size_t active_fences_ = 0;
    bool holds_dma_bufs_ = false;
    Result<void> verdict_;
  };

  // Fences of this process ring `doorbell` when they end. The descriptors of others go into `poller`.
  Gate(Doorbell& doorbell, Poller& poller) : ended_fences_(doorbell), poller_(poller) {}

  void enter(Ticket& ticket);
  // Stops waiting, and gives up the ticket's dma-bufs. Call it for every ticket before that is destroyed.
  void leave(Ticket& ticket);

  // Finds the fences that have ended, and the dma-bufs that devices are done with.
  void collect();

  // A ticket that waits no longer, or null. Unless its verdict is an error, it holds its dma-bufs until it
  // leaves.
  Ticket* next_admitted() { return admitted_.pop(); }

  // How often a ticket has been looked at. Tests count with it.
  uint64_t visits() const { return visits_; }

 private:
  enum class Kind {
    LocalFence,  // Its key is its address.
    Descriptor,  // An adopted fence, or a dma-buf that a device is using.
    DmaBufTurn,  // A dma-buf that another ticket holds. Its key is its identity.
  };
  using Key = std::pair<Kind, uint64_t>;

  // One thing that is waited for. It exists while it has waiters.
  struct Watch : FenceListener {
    Key key;
    FenceSource* fence = nullptr;  // Null for a dma-buf. The waiters keep it alive.
    Fifo<Ticket::Wait> waiters;
  };

  void wait_for_fences(Ticket& ticket);
  void try_dma_bufs(Ticket& ticket);
  void try_to_admit(Ticket& ticket);
  void refuse(Ticket& ticket, const Error& error);

  void start_waiting(Ticket::Wait& wait, Key key, FenceSource* fence);
  void stop_waiting(Ticket::Wait& wait);
  void stop_all_waits(Ticket& ticket);
  Ticket::Wait* first_waiter(Key key);

  void wake(Key key);
  void wake_for_fence(Key key, FenceSource& fence);
  void wake_for_dma_buf(Key key);

  Mailbox<FenceListener> ended_fences_;
  Poller& poller_;
  std::map<Key, Watch> watches_;
  std::set<uint64_t> held_dma_bufs_;
  Fifo<Ticket> admitted_;
  uint64_t visits_ = 0;
};

}  // namespace weightlift::detail
