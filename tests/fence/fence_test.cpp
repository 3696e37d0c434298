#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "support/callbacks.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

int events_on(int fd, int timeout = 0) {
  pollfd watched{fd, POLLIN, 0};
  poll(&watched, 1, timeout);
  return watched.revents;
}

class FenceTest : public ::testing::Test {
 protected:
  // An empty load that ends as soon as it may.
  Load quick_load(bool succeeds) {
    return must(engine_.submit({}, {.observer = succeeds ? &accepts_ : &rejects_}));
  }

  void SetUp() override {
    rejects_.on_finish = [] { return Error(ErrorCode::Io, "rejected"); };
  }

  FunctionObserver accepts_;
  FunctionObserver rejects_;
  Engine engine_ = must(Engine::create());
};

TEST_F(FenceTest, AlreadySignaled) {
  const Fence fence = Fence::signaled();
  EXPECT_EQ(fence.state(), FenceState::Signaled);
  EXPECT_EQ(events_on(must(fence.fd())), POLLIN);
}

TEST_F(FenceTest, TheDescriptorIsQuietUntilTheEndAndWorksWithEpoll) {
  const ScratchFile scratch(100);
  for (const bool succeeds : {true, false}) {
    StalledSink sink(100);
    if (!succeeds) sink.finish_result = Error(ErrorCode::Io, "rejected");
    const Load load = must(engine_.submit({{scratch.open(), 0, 100, sink}}));
    const int fd = must(load.fence().fd());
    EXPECT_EQ(must(load.fence().fd()), fd);
    const UniqueFd epoll(epoll_create1(0));
    epoll_event event{.events = EPOLLIN, .data = {}};
    ASSERT_EQ(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event), 0);
    EXPECT_EQ(epoll_wait(epoll.get(), &event, 1, 5), 0);
    sink.release();
    EXPECT_EQ(TEMP_FAILURE_RETRY(epoll_wait(epoll.get(), &event, 1, -1)), 1);
    EXPECT_EQ(uint32_t{event.events}, succeeds ? EPOLLIN : EPOLLERR);
  }
}

// The descriptor is made before, during or after the signal, as the race falls.
TEST_F(FenceTest, FailureNeverLooksLikeSuccess) {
  for (int round = 0; round < 4000; ++round) {
    const bool succeeds = round % 2 == 0;
    const Load load = quick_load(succeeds);
    ASSERT_EQ(events_on(must(load.fence().fd()), -1), succeeds ? POLLIN : POLLERR) << "round " << round;
    ASSERT_EQ(load.fence().state(), succeeds ? FenceState::Signaled : FenceState::Error);
  }
}

TEST_F(FenceTest, ACopyOfTheDescriptorOutlivesTheFenceAndCanBeAdopted) {
  for (const bool succeeds : {true, false}) {
    UniqueFd copy;
    {
      const Load load = quick_load(succeeds);
      copy = UniqueFd(dup(must(load.fence().fd())));
      load.fence().wait();
    }
    const Fence adopted = must(Fence::adopt(std::move(copy)));
    const FenceState expected = succeeds ? FenceState::Signaled : FenceState::Error;
    EXPECT_EQ(adopted.wait(), expected);
    char byte = 0;
    recv(must(adopted.fd()), &byte, 1, MSG_DONTWAIT);  // Clears the socket's error.
    EXPECT_EQ(adopted.state(), expected);
  }
}

TEST_F(FenceTest, AnAdoptedEventfdStaysSignaled) {
  const int fd = eventfd(0, EFD_CLOEXEC);
  std::optional<Fence> fence = must(Fence::adopt(UniqueFd(fd)));
  EXPECT_EQ(fence->wait(2ms), FenceState::Active);
  eventfd_write(fd, 1);
  EXPECT_EQ(fence->wait(), FenceState::Signaled);
  eventfd_t count = 0;
  EXPECT_EQ(eventfd_read(fd, &count), 0);
  EXPECT_EQ(fence->state(), FenceState::Signaled);
  fence.reset();
  EXPECT_LT(fcntl(fd, F_GETFD), 0);
}

TEST_F(FenceTest, AHangUpIsAnErrorAndWhatCantBePolledIsUnknown) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[1]);
  EXPECT_EQ(must(Fence::adopt(UniqueFd(ends[0]))).wait(), FenceState::Error);
  EXPECT_EQ(must(Fence::adopt(UniqueFd(open(".", O_PATH)))).wait(), FenceState::Unknown);
  EXPECT_TRUE(fails(Fence::adopt(UniqueFd()), ErrorCode::InvalidArgument, {"not open"}));
}

}  // namespace
}  // namespace weightlift::testing
