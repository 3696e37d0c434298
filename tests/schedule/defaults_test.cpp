// Whether the default settings suit hardware that the tests don't have, by a model of it.

#include "api/settings.h"
#include "simulation/drive_model.h"
#include "support/random_batch.h"

namespace weightlift::testing {
namespace {

constexpr Hardware kFastDrive{.bandwidth = 14e9, .latency = 100e-6, .cores = 16};
constexpr Hardware kRotatingDisk{.bandwidth = 200e6, .latency = 100e-6, .seek = 12e-3, .cores = 4};
constexpr uint64_t kGiB = 1 << 30;

TEST(Defaults, KeepSmallSlotsAlignedWhateverTheChunk) {
  for (size_t chunk_bytes = 8192; chunk_bytes <= 256 << 10; chunk_bytes += 4096)
    EXPECT_EQ(must(detail::limits_for({.chunk_bytes = chunk_bytes}, 1)).small_slot_bytes % 4096, 0U)
        << chunk_bytes;
}

TEST(Defaults, FillAFastDriveInPlaceAndStaged) {
  for (const uint64_t misalignment : {0U, 16U}) {
    DriveModel model(kFastDrive);
    EXPECT_GT(model.speed_of({{model.add_file(2 * kGiB), 0, 2 * kGiB, modelled_memory(misalignment)}}),
              0.95 * 14e9)
        << misalignment;
  }
}

TEST(Defaults, FillAFastDriveWithSmallScatteredReads) {
  DriveModel model(kFastDrive);
  EXPECT_GT(model.speed_of({{model.add_file(8 * kGiB), 0, 65536, modelled_memory(0), {8192, 1 << 20}}}),
            0.95 * 14e9);
}

TEST(Defaults, CopyTheCachedHalfWhileTheDriveReadsTheOther) {
  DriveModel model({.bandwidth = 3e9, .latency = 100e-6, .cores = 8});
  EXPECT_GT(model.speed_of({{model.add_file(2 * kGiB, kGiB), 0, 2 * kGiB, modelled_memory(0)}}),
            0.9 * 2 * 3e9);
}

TEST(Defaults, KeepEveryCoreCopyingACachedFile) {
  DriveModel model(kFastDrive);
  const double one_core = 1 / (1 / kFastDrive.copy_speed + 1 / kFastDrive.fault_speed);
  for (const uint64_t size : {kGiB / 16, 2 * kGiB}) {
    EXPECT_GT(model.speed_of({{model.add_file(size, size), 0, size, modelled_memory(0)}}),
              0.9 * 16 * one_core)
        << size;
  }
}

TEST(Defaults, NeverSeekWithinAFileOnARotatingDisk) {
  DriveModel model(kRotatingDisk);
  const std::vector<File> shards{model.add_file(kGiB), model.add_file(kGiB)};
  Dice dice(1);
  std::vector<Read> tensors;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    for (uint64_t offset = 100, length = 0; offset < kGiB / 2; offset += length) {
      length = dice.between(1, dice.among<size_t>({10'000, 20'000'000}));
      tensors.push_back({shards[shard], offset, length, modelled_memory(shard * kGiB + offset)});
      std::swap(tensors.back(), tensors[dice.between(0, tensors.size() - 1)]);
    }
  }
  EXPECT_GT(model.speed_of(tensors), 0.98 * 200e6);
  EXPECT_EQ(model.tally.seeks, shards.size());
}

// What is in flight can't be overtaken, so this is what a shallow queue is for.
TEST(Defaults, KeepAnUrgentReadFromWaitingLong) {
  for (const auto& [hardware, longest] : {std::pair(kFastDrive, 0.006), std::pair(kRotatingDisk, 0.25)}) {
    DriveModel model(hardware);
    const File file = model.add_file(2 * kGiB);
    double bulk = 0;
    double urgent = 0;
    model.submit_at(0, {{file, 0, kGiB, modelled_memory(0)}}, {}, bulk);
    model.submit_at(0.03, {{file, kGiB, 2 << 20, modelled_memory(kGiB)}}, {.priority = Priority::High},
                    urgent);
    model.run();
    EXPECT_LT(urgent, longest);
    EXPECT_GT(bulk, 0.03 + urgent);
  }
}

}  // namespace
}  // namespace weightlift::testing
