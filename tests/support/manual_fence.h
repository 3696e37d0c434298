#pragma once

#include <sys/eventfd.h>

#include "support/fixtures.h"

namespace weightlift::testing {

// An eventfd's fence, which the test signals.
struct ManualFence {
  void signal() const { eventfd_write(must(fence.fd()), 1); }

  Fence fence = must(Fence::adopt(UniqueFd(eventfd(0, EFD_CLOEXEC))));
};

}  // namespace weightlift::testing
