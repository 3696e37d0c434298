#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "simulation/simulator.h"
#include "support/ioctl_hook.h"

namespace weightlift::testing {

// A dma-buf that any load may use. It is a pipe of one page, which has an identity of its own, and which
// polls as writable only while it is empty, as a dma-buf does while no device uses it.
struct SimulatedDmaBuf {
  UniqueFd read_end;
  UniqueFd write_end;
  bool used_by_a_device = false;
  bool accessed = false;  // By the CPU, for some load.
  int loads = 0;          // That have been submitted with it, and haven't ended.
};

// One seed's machine: its queues, its files and what is wrong with them.
class World {
 public:
  explicit World(uint64_t seed);

  // Makes `event` happen after some others.
  void eventually(std::function<void()> event) { after(dice.between(0, 6), std::move(event)); }
  // A fence that is active for a while, and may then fail.
  Fence make_fence();
  // One of three, which is made on first use.
  SimulatedDmaBuf& dma_buf(size_t number);
  bool is_on_a_stalling_device(size_t file) const {
    return simulator.faults.stalls_after.contains(devices_[file]);
  }

  Dice dice;
  Queue queue = dice.among({Queue::Auto, Queue::Auto, Queue::Uring, Queue::Pool});
  detail::Limits limits = draw_limits();
  Simulator simulator{dice, queue, limits};
  std::vector<KnownFile> files;
  Guarded lent{4 * limits.chunk_bytes, dice.among<size_t>({0, 16, 4095})};  // For sinks to lend.
  std::set<ErrorCode> excuses;  // The only failures that any load here may have.
  bool direct_may_fail = false;
  bool buffered_may_fail = false;
  bool is_shut_down = false;
  std::vector<Fence> fences;                      // Those made so far, and those of the loads submitted.
  std::map<int, std::function<int(Sync)>> syncs;  // By a dma-buf's descriptor: what answers its syncs.

 private:
  detail::Limits draw_limits();
  void add_file(uint64_t device);
  void after(size_t events, std::function<void()> event);

  std::vector<uint64_t> devices_;  // By file.
  std::map<size_t, SimulatedDmaBuf> dma_bufs_;
  IoctlHook hook_{dma_buf_syncs([this](int fd, Sync edge) { return syncs.at(fd)(edge); })};
};

}  // namespace weightlift::testing
