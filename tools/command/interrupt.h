#pragma once

namespace weightlift::command {

// From now on Ctrl-C, SIGTERM and SIGHUP only set a flag and break blocking calls, so that the command can
// drain its reads and put things back. The same signal a second time ends the process at once.
void catch_interrupts();

bool interrupted();

// Ends the process by the signal that came, as shells expect: it is what stops a script's loop.
[[noreturn]] void end_by_interrupt();

}  // namespace weightlift::command
