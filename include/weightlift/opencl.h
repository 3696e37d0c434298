#pragma once

// Link weightlift::opencl.

#include <memory>

#include <weightlift/export.h>
#include <weightlift/result.h>
#include <weightlift/sink.h>

// What cl_command_queue and cl_mem point to, so that this header needs none of OpenCL's.
struct _cl_command_queue;  // NOLINT(bugprone-reserved-identifier)
struct _cl_mem;            // NOLINT(bugprone-reserved-identifier)

namespace weightlift {

/// A sink for all of `buffer`, which it writes through `queue`. It retains both, and has one thread from its
/// first write on. Any number of loads may use it, at once too.
///
/// A load's writes come after whatever the queue holds when the load begins, even if it is out of order. They
/// are enqueued as the bytes arrive, so use the buffer only once Load::next() or the fence says so. By then
/// they are complete, for every queue.
///
/// A forked child must neither use nor destroy it.
///
/// It calls the OpenCL functions that the program links, or else opens the system's library.
WEIGHTLIFT_EXPORT Result<std::unique_ptr<Sink>> make_opencl_sink(_cl_command_queue* queue,
                                                                 _cl_mem* buffer) noexcept;

}  // namespace weightlift
