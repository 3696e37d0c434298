// What a device learns, on a model of storage that the tests don't have.

#include "simulation/drive_model.h"
#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

using detail::Seeks;

constexpr uint64_t kMebibyte = 1 << 20;
constexpr uint64_t kLoadBytes = 4096 * kMebibyte;
constexpr uint64_t kInPlace = 0;
constexpr uint64_t kStaged = 16;

constexpr Hardware kDrive{.bandwidth = 3e9, .latency = 100e-6, .cores = 4};
constexpr Hardware kVolume{.bandwidth = 2e9, .latency = 30e-3, .cores = 4};
constexpr Hardware kCapped{.bandwidth = 3e9, .latency = 100e-6, .cores = 4, .requests_per_second = 500};
constexpr double kCappedReadSpeed = 500.0 * 4 * kMebibyte;
constexpr Hardware kObjectStore{.latency = 30e-3,
                                .cores = 4,
                                .stream_bandwidth = 200e6,
                                .most_streams = 4,
                                .known_seeks = Seeks::Unknown,
                                .is_remote = true};

std::vector<Read> whole(const File& file, uint64_t misalignment = kInPlace) {
  return {{file, 0, file.size(), modelled_memory(misalignment)}};
}

double speed_on(DriveModel& model, uint64_t misalignment, const LoadOptions& options = {}) {
  return model.speed_of(whole(model.add_file(kLoadBytes), misalignment), options);
}

TEST(Learning, FillsALongPipe) {
  for (const uint64_t misalignment : {kInPlace, kStaged}) {
    for (const auto& [is_remote, seeks] :
         {std::pair(false, Seeks::Cheap), {true, Seeks::Cheap}, {true, Seeks::Unknown}}) {
      DriveModel model(kVolume);
      model.hardware.is_remote = is_remote;
      model.hardware.known_seeks = seeks;
      EXPECT_GT(speed_on(model, misalignment), 0.9 * kVolume.bandwidth) << misalignment << is_remote;
      EXPECT_EQ(model.last_report().way, Way::Deep);
      EXPECT_LE(model.tally.most_bytes_in_flight, 260 * kMebibyte);
      EXPECT_LE(model.tally.staging_bytes, 256 * kMebibyte);
    }
  }
}

TEST(Learning, IsRememberedForTheNextLoad) {
  DriveModel model(kVolume);
  const std::vector<Read> reads = whole(model.add_file(128 * kMebibyte), kStaged);
  const double first = model.speed_of(reads);
  EXPECT_GT(model.speed_of(reads), 1.5 * first);
}

TEST(Learning, StartsDeepOnAMountWhoseTestWasSlow) {
  const auto most_in_flight = [](Seeks known) {
    DriveModel model(kVolume);
    model.hardware.is_remote = true;
    model.hardware.known_seeks = known;
    model.speed_of(whole(model.add_file(48 * kMebibyte), kStaged));
    return model.tally.most_bytes_in_flight;
  };
  EXPECT_GE(most_in_flight(Seeks::Unknown), 44 * kMebibyte);
  EXPECT_LT(most_in_flight(Seeks::Cheap), 44 * kMebibyte) << "with no test, it takes a round trip to learn";
}

TEST(Learning, ShrinksWhenOnlyTheWaitGrows) {
  DriveModel model(kVolume);
  speed_on(model, kInPlace);
  EXPECT_GT(model.tally.most_bytes_in_flight, 128 * kMebibyte);
  model.hardware.bandwidth /= 10;
  speed_on(model, kInPlace);
  model.tally = {};
  EXPECT_GT(speed_on(model, kInPlace), 0.95 * model.hardware.bandwidth);
  EXPECT_LE(model.tally.most_bytes_in_flight, 36 * kMebibyte);
}

TEST(Learning, RecoversFromQuickAnswersOutOfAServersCache) {
  DriveModel model(kDrive);
  model.hardware.is_remote = true;
  speed_on(model, kStaged);
  model.hardware.latency = kVolume.latency;
  EXPECT_GT(speed_on(model, kStaged), 0.5 * kDrive.bandwidth);
  EXPECT_GT(speed_on(model, kStaged), 0.9 * kDrive.bandwidth);
}

TEST(Learning, DoesNotTakeADriveThatCompletesReadsTogetherForADistantOne) {
  for (const double first_stall : {0.0, 0.1}) {
    SCOPED_TRACE(first_stall);
    DriveModel model(kDrive);
    model.hardware.completes_together = true;
    model.hardware.first_stall = first_stall;
    for (const uint64_t misalignment : {kInPlace, kStaged}) speed_on(model, misalignment);
    EXPECT_EQ(model.tally.largest_request, 2 * kMebibyte);
    EXPECT_LE(model.tally.most_bytes_in_flight, 32 * kMebibyte);
    EXPECT_EQ(model.tally.staging_bytes, 32 * kMebibyte);
  }
}

TEST(Learning, GrowsStagingOnlyIntoMemoryThatTheLoadLeavesFree) {
  for (const auto& [room, most] :
       {std::pair(kLoadBytes + 64 * kMebibyte, 32U), {kLoadBytes + 200 * kMebibyte, 116U}}) {
    DriveModel model(kVolume);
    model.hardware.memory_room = room;
    speed_on(model, kStaged);
    EXPECT_EQ(model.tally.staging_bytes, most * kMebibyte);
  }
  DriveModel blind(kVolume);
  blind.hardware.memory_room.reset();
  speed_on(blind, kStaged);
  EXPECT_EQ(blind.tally.staging_bytes, 64 * kMebibyte);
}

TEST(Learning, NeverPassesANumberThatTheCallerGave) {
  Hardware slow = kCapped;
  slow.has_huge_pages = false;
  for (const Hardware& hardware : {kVolume, kCapped, slow, kObjectStore}) {
    const auto tally_with = [&](const Options& options) {
      DriveModel model(hardware, options);
      model.speed_of(whole(model.add_mounted_file(kLoadBytes / 4), kInPlace));
      model.speed_of(whole(model.add_mounted_file(kLoadBytes / 4), kStaged));
      return model.tally;
    };
    EXPECT_EQ(tally_with({.chunk_bytes = kMebibyte}).largest_request, kMebibyte);
    EXPECT_EQ(tally_with({.depth = 2}).most_reads_in_flight, 2U);
    EXPECT_EQ(tally_with({.staging_bytes = 8 * kMebibyte}).staging_bytes, 8 * kMebibyte);
  }
}

TEST(Learning, MakesRequestsLargerUnderACapAndSmallerOnceItIsLifted) {
  for (const Priority priority : {Priority::Normal, Priority::Low}) {
    DriveModel model(kCapped);
    EXPECT_GT(speed_on(model, kStaged, {.priority = priority}),
              (priority == Priority::Low ? 0.85 : 0.95) * kCappedReadSpeed);
    for (int load = 0; load < 5; ++load)
      EXPECT_GT(speed_on(model, kStaged, {.priority = priority}), 0.9 * kCappedReadSpeed);

    model.hardware.requests_per_second = 0;
    for (int load = 0; load < 15; ++load) speed_on(model, kStaged, {.priority = priority});
    model.tally = {};
    speed_on(model, kStaged, {.priority = priority});
    EXPECT_LE(model.tally.largest_request, 2 * kMebibyte);
  }
}

TEST(Learning, TakesToStreamsWhereSmallPagesMultiplyTheRequests) {
  DriveModel model(kCapped);
  model.hardware.has_huge_pages = false;
  EXPECT_GT(speed_on(model, kStaged), 0.85 * kCappedReadSpeed);
  EXPECT_EQ(model.last_report().way, Way::Streams);
  EXPECT_GT(speed_on(model, kStaged), 0.95 * kCappedReadSpeed);

  model.tally = {};
  speed_on(model, kStaged, {.cache = Cache::Direct});
  EXPECT_EQ(model.tally.buffered_bytes, 0U);

  model.hardware.requests_per_second = 0;
  for (int load = 0; load < 12; ++load) speed_on(model, kStaged);
  EXPECT_EQ(model.last_report().bytes_buffered, 0U);
}

TEST(Learning, WastesLittleOnStreamsWhereTheyAreNoFaster) {
  DriveModel model({.bandwidth = 400e6, .latency = 200e-6, .cores = 4, .has_huge_pages = false});
  EXPECT_GT(speed_on(model, kInPlace), 0.98 * 400e6);
  EXPECT_GT(model.tally.buffered_bytes, 0U);
  EXPECT_LT(model.tally.buffered_bytes, kLoadBytes / 10);
  const uint64_t in_first_load = std::exchange(model.tally.buffered_bytes, 0);
  for (int load = 0; load < 8; ++load) speed_on(model, kInPlace);
  EXPECT_LE(model.tally.buffered_bytes, 3 * in_first_load);

  DriveModel with_huge_pages({.bandwidth = 400e6, .latency = 200e-6, .cores = 4});
  speed_on(with_huge_pages, kInPlace);
  EXPECT_EQ(with_huge_pages.tally.buffered_bytes, 0U);
}

TEST(Learning, ReadsAnObjectStoreInAFewStreams) {
  for (const Seeks seeks : {Seeks::Costly, Seeks::Unknown}) {
    for (const uint64_t misalignment : {kInPlace, kStaged}) {
      DriveModel model(kObjectStore);
      model.hardware.known_seeks = seeks;
      EXPECT_GT(model.speed_of(whole(model.add_mounted_file(kLoadBytes), misalignment)), 0.8 * 4 * 200e6);
      EXPECT_EQ(model.last_report().way, Way::Streams);
      EXPECT_EQ(model.last_report().bytes_buffered, kLoadBytes);
      EXPECT_LE(model.tally.seeks, 30U);
    }
  }
}

TEST(Learning, KeepsToOneStreamWhereThereIsOneDescriptorOrOneOrder) {
  const auto check = [](bool is_bare, const LoadOptions& options) {
    DriveModel model(kObjectStore);
    EXPECT_GT(model.speed_of(whole(model.add_mounted_file(kLoadBytes / 4, is_bare)), options), 0.95 * 200e6);
    EXPECT_EQ(model.tally.seeks, 1U);
    EXPECT_EQ(model.tally.buffered_bytes == 0, options.cache == Cache::Direct);
  };
  check(/*is_bare=*/true, {});
  check(/*is_bare=*/false, {.order = Order::Given});
  check(/*is_bare=*/false, {.cache = Cache::Direct});
}

TEST(Learning, GoesOnWhereTheLoadBeforeEnded) {
  DriveModel model(kObjectStore);
  model.hardware.known_seeks = Seeks::Costly;
  const File file = model.add_mounted_file(kLoadBytes);
  for (uint64_t offset = 0; offset < 400 * kMebibyte; offset += 5 * kMebibyte + 1)
    model.speed_of({{file, offset, 5 * kMebibyte + 1, modelled_memory()}});
  EXPECT_EQ(model.tally.seeks, 1U);
}

TEST(Learning, LetsLoadsThatShareAHandleTakeLongTurns) {
  DriveModel model(kObjectStore);
  const File file = model.add_mounted_file(kLoadBytes, /*is_bare=*/true);
  constexpr uint64_t kPart = 1024 * kMebibyte;
  std::array<double, 4> seconds{};
  model.submit_at(0, {{file, 0, kPart, modelled_memory()}}, {}, seconds[0]);
  model.submit_at(0, {{file, kPart, kPart, modelled_memory(kPart)}}, {}, seconds[1]);
  model.submit_at(1, {{file, 2 * kPart, kMebibyte, modelled_memory(2 * kPart)}}, {}, seconds[2]);
  model.submit_at(2, {{file, 3 * kPart, kMebibyte, modelled_memory(3 * kPart)}}, {.priority = Priority::High},
                  seconds[3]);
  model.run();
  EXPECT_GT(2 * kPart / std::max(seconds[0], seconds[1]), 0.88 * 200e6);
  EXPECT_LT(seconds[2], 1);
  EXPECT_LT(seconds[3], 0.1);
}

TEST(Learning, GivesAHigherPriorityAllTheStreams) {
  DriveModel model(kObjectStore);
  model.hardware.known_seeks = Seeks::Costly;
  const File bulk_file = model.add_mounted_file(kLoadBytes);
  const File urgent_file = model.add_mounted_file(kLoadBytes / 8);
  double bulk = 0;
  double urgent = 0;
  model.submit_at(0, whole(bulk_file), {.priority = Priority::Low}, bulk);
  model.submit_at(0.5, whole(urgent_file, kLoadBytes), {.priority = Priority::High}, urgent);
  model.run();
  EXPECT_GT(static_cast<double>(urgent_file.size()) / urgent, 2.5 * 200e6);
}

TEST(Learning, KeepsSmallReadsFromHoldingUpALargeUrgentOne) {
  DriveModel model(kVolume);
  const File file = model.add_file(kLoadBytes);
  double rows = 0;
  double urgent = 0;
  model.submit_at(0, {{file, 0, 100, modelled_memory(0, MemoryHint::Unpinnable), {10'000, 100'000}}}, {},
                  rows);
  model.submit_at(0.1, {{file, 0, kMebibyte, modelled_memory(kLoadBytes + kStaged)}},
                  {.priority = Priority::High}, urgent);
  model.run();
  EXPECT_LT(urgent, 3 * kVolume.latency);
  EXPECT_LT(rows, 100 * kVolume.latency) << "fewer than a hundred were in flight";
}

TEST(Learning, LeavesDeepReadsOnAMountWhoseCacheAnsweredTheTest) {
  DriveModel model(kObjectStore);
  model.hardware.latency = 100e-6;
  model.speed_of(whole(model.add_mounted_file(8 * kMebibyte)));
  ASSERT_EQ(model.last_report().way, Way::Deep);
  model.hardware.latency = kObjectStore.latency;
  model.speed_of(whole(model.add_mounted_file(kLoadBytes / 16)));
  EXPECT_EQ(model.last_report().way, Way::Streams);
}

TEST(Learning, KeepsARotatingDiskToOneBufferedStream) {
  DriveModel model({.bandwidth = 200e6, .latency = 100e-6, .seek = 12e-3, .cores = 4});
  EXPECT_GT(speed_on(model, kInPlace, {.cache = Cache::Buffered}), 0.97 * 200e6);
  EXPECT_EQ(model.last_report().way, Way::Streams);
}

TEST(Learning, KeepsALowLoadOutOfAnUrgentReadsWay) {
  for (const Hardware& hardware : {kDrive, Hardware{.bandwidth = 14e9, .latency = 100e-6, .cores = 16}}) {
    DriveModel model(hardware);
    EXPECT_GT(speed_on(model, kInPlace, {.priority = Priority::Low}), 0.9 * hardware.bandwidth);
    const File file = model.add_file(kLoadBytes);
    const std::vector<Read> urgent{{file, 0, 680 << 10, modelled_memory(kLoadBytes)}};
    double idle = 0;
    double busy = 0;
    double bulk = 0;
    model.submit_at(0, urgent, {.priority = Priority::High}, idle);
    model.submit_at(0.1, whole(file), {.priority = Priority::Low}, bulk);
    model.submit_at(0.2, urgent, {.priority = Priority::High}, busy);
    model.run();
    EXPECT_LT(busy, 3 * idle);
  }
}

}  // namespace
}  // namespace weightlift::testing
