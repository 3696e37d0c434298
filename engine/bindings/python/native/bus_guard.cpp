#include "bus_guard.h"

#include <pthread.h>

#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <optional>

namespace weightlift::python {
namespace {

struct Landing {
  std::span<const std::byte> mapping;
  sigjmp_buf jump;
};

size_t live_guards = 0;
struct sigaction earlier_action{};
// Gives a thread's Landing while it reads. In a library that was loaded at run time, a thread_local may
// allocate when it is first used, which a handler must not.
std::optional<pthread_key_t> landing_key;

void on_bus_error(int number, siginfo_t* info, void* context) {
  const bool is_a_fault = info->si_code > 0;  // And wasn't sent.
  auto* landing = landing_key ? static_cast<Landing*>(pthread_getspecific(*landing_key)) : nullptr;
  if (is_a_fault && landing != nullptr &&
      reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(landing->mapping.data()) <
          landing->mapping.size()) {
    siglongjmp(landing->jump, 1);
  }
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    if (!is_a_fault && earlier_action.sa_handler == SIG_IGN) return;
    static_cast<void>(signal(number, SIG_DFL));
    static_cast<void>(raise(number));
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

}  // namespace

BusGuard::BusGuard() {
  if (pthread_key_t key{}; !landing_key && pthread_key_create(&key, nullptr) == 0) landing_key = key;
  if (live_guards++ > 0) return;
  struct sigaction current{};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction == on_bus_error) return;  // Whoever had replaced it has put it back.
  earlier_action = current;
  struct sigaction ours{};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;  // The jump restores no signal mask.
  sigaction(SIGBUS, &ours, nullptr);
}

BusGuard::~BusGuard() {
  if (--live_guards > 0) return;
  struct sigaction current{};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction == on_bus_error) sigaction(SIGBUS, &earlier_action, nullptr);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs a guard to be alive.
bool BusGuard::survives(std::span<const std::byte> mapping, const std::function<void()>& read) const {
  // The kernel kills a thread that faults while it blocks the signal.
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  Landing landing{mapping, {}};
  if (sigismember(&blocked, SIGBUS) != 0 || !landing_key || pthread_setspecific(*landing_key, &landing) != 0)
    return false;
  volatile bool finished = false;
  if (sigsetjmp(landing.jump, 0) == 0) {
    read();
    finished = true;
  }
  pthread_setspecific(*landing_key, nullptr);
  return finished;
}

}  // namespace weightlift::python
