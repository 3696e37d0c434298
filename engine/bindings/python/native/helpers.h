#pragma once

// Threads that lend a hand to a call which copies on its own thread. A copy of a megabyte is over before the
// engine's scheduler could hand it out. They start on demand, and end when they have been idle for a second.
// These calls are safe from any thread, and in a forked child.

#include <cstddef>
#include <functional>

namespace weightlift::python {

// Runs `task` soon on another thread; or never, if no core or thread is to be had. It must not throw.
void do_in_background(std::function<void()> task);

// Calls `work` once with each number below `count`, on this thread and on any others that come in time, and
// returns when all those calls have. `work` must not throw.
void share_work(size_t count, const std::function<void(size_t)>& work);

// Ends the threads that are idle, or soon will be. Later calls start new ones.
void stop_helpers();

}  // namespace weightlift::python
