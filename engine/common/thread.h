#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace weightlift::detail {

// Runs `owner.*Body` on a new thread, and returns 0 or an errno. The thread blocks every signal that it
// doesn't cause itself, so the program's signals go to the program's threads. It takes the name
// `owner.thread_name()`, of up to 15 characters.
template <auto Body, typename Owner>
int start_thread(pthread_t& thread, Owner& owner) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGTRAP}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const auto run = [](void* argument) -> void* {
    pthread_setname_np(pthread_self(), static_cast<Owner*>(argument)->thread_name());
    (static_cast<Owner*>(argument)->*Body)();
    return nullptr;
  };
  const int error = pthread_create(&thread, nullptr, run, &owner);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

}  // namespace weightlift::detail
