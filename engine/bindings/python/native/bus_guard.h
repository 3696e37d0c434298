#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace weightlift::python {

// Lets threads read a mapping whose file may shrink, or whose drive may fail, without dying of SIGBUS.
//
// The process has our handler for that signal only while a guard lives, and any SIGBUS that isn't ours goes
// on to the handler that was there. Make and destroy a guard with the GIL.
class BusGuard {
 public:
  BusGuard();
  BusGuard(const BusGuard&) = delete;
  BusGuard& operator=(const BusGuard&) = delete;
  ~BusGuard();

  // From any thread. Runs `read`, and is false if that touched a page of `mapping` which can't be had, or if
  // this thread can't be guarded. `read` is then abandoned where it stands, so it must own nothing.
  bool survives(std::span<const std::byte> mapping, const std::function<void()>& read) const;
};

}  // namespace weightlift::python
