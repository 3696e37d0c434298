#pragma once

#include "base/mailbox.h"
#include "schedule/job.h"

namespace weightlift::detail {

// Does a chore's slow work (checking, faulting, copying, syncing, and calling the caller's sinks and
// observer) on a helper thread, and then posts it to the scheduler.
void perform(Chore& chore, Mailbox<Chore>& scheduler) noexcept;

}  // namespace weightlift::detail
