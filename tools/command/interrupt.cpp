#include "interrupt.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <initializer_list>

namespace weightlift::command {
namespace {

std::atomic<int> caught_signal = 0;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { caught_signal.store(signal); };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    sigaction(signal, &action, &before);
    if (signal == SIGHUP && before.sa_handler == SIG_IGN) sigaction(signal, &before, nullptr);  // nohup
  }
  // A write that fails should be an error that names its cause.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

bool interrupted() { return caught_signal.load() != 0; }

void end_by_interrupt() {
  std::fflush(nullptr);
  std::raise(caught_signal.load());
  std::_Exit(128 + caught_signal.load());  // A container's first process ignores its own signals.
}

}  // namespace weightlift::command
