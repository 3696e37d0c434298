#include "api/system_platform.h"

#include "base/thread_pool.h"

namespace weightlift::detail {
namespace {

class HelperThreads final : public Helpers {
 public:
  HelperThreads(uint32_t threads, Mailbox<Event>& events)
      : threads_(threads, [&events](Task& task) {
          task.run();
          events.post(task.done);
        }) {}

  void post(Task& task) override { threads_.post(task, task.priority); }
  bool withdraw(Task& task) override { return threads_.withdraw(task, task.priority); }
  bool release_if_idle() override { return threads_.release_if_idle(); }

 private:
  ThreadPool<Task> threads_;
};

}  // namespace

std::unique_ptr<Helpers> SystemPlatform::make_helpers(uint32_t threads, Mailbox<Event>& events) {
  return std::make_unique<HelperThreads>(threads, events);
}

}  // namespace weightlift::detail
