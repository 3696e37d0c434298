#pragma once

// Some FUSE storage, Android's among it, answers a direct read with success and writes nothing. So until a
// file there has shown otherwise, each load first reads its own first bytes both ways, and compares them.

#include "schedule/job.h"

namespace weightlift::detail {

bool needs_direct_check(const Job& job);

// Blocks, so it is for a helper thread, before the job's reads begin. It may change the job's routes, or fail
// it.
Result<void> check_direct_reads(Job& job);

}  // namespace weightlift::detail
