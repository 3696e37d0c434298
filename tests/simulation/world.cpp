#include "simulation/world.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/access.h"
#include "support/manual_fence.h"

namespace weightlift::testing {

World::World(uint64_t seed) : dice(seed) {
  Faults& faults = simulator.faults;
  faults.hiccup_one_in = dice.among<size_t>({0, 3, 20});
  faults.is_slow = dice.one_in(3);
  faults.has_huge_pages = dice.one_in(2);
  if (dice.one_in(2)) faults.memory_room = dice.among<uint64_t>({0, 1 << 30});
  if (dice.one_in(3)) faults.unpinnable.push_back(lent.bytes());
  if (queue != Queue::Pool && dice.one_in(6)) {
    if (dice.one_in(2)) {
      faults.ring_breaks_after = dice.between(0, 20);
    } else {
      faults.ring_reads_fail = dice.among({EPERM, EOPNOTSUPP, ECANCELED, EIO});
    }
    if (queue == Queue::Uring) excuses.insert({ErrorCode::Unsupported, ErrorCode::Io});
  }
  if (dice.one_in(4)) eventually([this] { simulator.faults.ring_is_busy_for = dice.between(1, 30); });

  const size_t devices = dice.between(1, 3);
  for (size_t file = 0, count = dice.between(devices, 3); file < count; ++file) add_file(file % devices);
  for (uint64_t device = 0; device < devices; ++device) {
    if (dice.one_in(3)) faults.stalls_after[device] = dice.among<size_t>({0, 1, 4, 15});
  }

  if (dice.one_in(20)) {
    excuses.insert(ErrorCode::Cancelled);
    after(dice.between(0, 40), [this] {
      is_shut_down = true;
      simulator.shut_down();
    });
  }
}

detail::Limits World::draw_limits() {
  const auto chunk = dice.among<size_t>({4096, 16384, 32768, 131'072, 262'144});
  return {.chunk_bytes = chunk,
          .depth = dice.among<uint32_t>({1, 2, 8, 32}),
          .threads = dice.among<uint32_t>({1, 2, 16}),
          .staging_bytes = chunk * dice.between(2, 6),
          .cores = dice.among<uint32_t>({1, 4}),
          .bytes_in_flight = dice.among<uint64_t>({2 * chunk, UINT64_MAX}),
          .staged_bytes_in_flight = dice.among<uint64_t>({chunk, UINT64_MAX}),
          .joined_copy_bytes = dice.among<uint64_t>({0, 4 * chunk}),
          .most_bytes_in_flight = dice.among<uint64_t>({0, 16 * chunk}),
          .low_bytes_in_flight = dice.among<uint64_t>({0, chunk}),
          .low_chunk_bytes = dice.among<uint64_t>({0, chunk / 2}),
          .large_chunk_bytes = dice.among<size_t>({0, 2 * chunk}),
          .streamed_chunk_bytes = dice.among<uint64_t>({0, 4 * chunk}),
          .distant_threads = dice.among<uint32_t>({0, 32}),
          .small_slot_bytes = dice.among<size_t>({0, 0, chunk / 2}),
          .most_large_staging_bytes = 12 * chunk};
}

void World::add_file(uint64_t device) {
  const size_t size = dice.between(1, dice.among<size_t>({5000, 400'000, 400'000}));
  SimulatedFile file{.content = random_bytes(size, static_cast<unsigned>(files.size())), .device = device};
  devices_.push_back(device);
  if (dice.one_in(5)) file.seeks = dice.among({detail::Seeks::Unknown, detail::Seeks::Costly});
  if (limits.chunk_bytes % 16384 == 0 && dice.one_in(4)) file.block = 16384;
  const size_t fault = dice.between(0, 15);
  direct_may_fail |= fault <= 3 || simulator.faults.hiccup_one_in != 0;
  if (fault == 0) file.has_direct = false;
  if (fault == 1) file.direct_error = dice.among({EINVAL, EINVAL, EIO, EFAULT});
  if (fault == 2) file.direct_reads_nothing = true;
  if (fault == 3 || fault == 4) file.longest_reply = dice.between(900, 9000);
  if (fault == 4 || fault == 5) file.checks_alignment = false;
  if (fault == 5) file.has_buffered = false;
  if (fault == 6) file.bad_offset = dice.between(0, size - 1);
  if (fault == 7) file.shrunk_to = dice.between(0, size - 1);
  if (fault == 6) excuses.insert(ErrorCode::Io);
  if (fault == 7) excuses.insert(ErrorCode::Truncated);
  if (dice.one_in(3)) {
    file.cached_from = dice.between(0, size / 2);
    file.cached_to = dice.between(size / 2, size + size / 2);
  }
  buffered_may_fail |= !file.has_buffered;
  files.push_back(simulator.add_file(file));
}

void World::after(size_t events, std::function<void()> event) {
  simulator.later(
      [this, events, event = std::move(event)] { events == 0 ? event() : after(events - 1, event); });
}

Fence World::make_fence() {
  if (dice.one_in(2)) {
    const ManualFence polled;
    eventually([this, polled] {
      polled.signal();
      simulator.wake();
    });
    return fences.emplace_back(polled.fence);
  }
  const auto local = std::make_shared<detail::LocalFence>();
  eventually([this, local] { local->signal(!dice.one_in(5)); });
  return fences.emplace_back(detail::Access::make<Fence>(local));
}

SimulatedDmaBuf& World::dma_buf(size_t number) {
  SimulatedDmaBuf& made = dma_bufs_[number];
  if (made.write_end) return made;
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  made.read_end = UniqueFd(ends[0]);
  made.write_end = UniqueFd(ends[1]);
  if (!dice.one_in(3)) return made;

  made.used_by_a_device = true;
  EXPECT_GT(fcntl(ends[1], F_SETPIPE_SZ, 1), 0);
  EXPECT_EQ(write(ends[1], "", 1), 1);
  eventually([this, &made] {
    char byte = 0;
    EXPECT_EQ(read(made.read_end.get(), &byte, 1), 1);
    made.used_by_a_device = false;
    simulator.wake();
  });
  return made;
}

}  // namespace weightlift::testing
