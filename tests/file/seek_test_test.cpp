#include "file/seek_test.h"

#include <vector>

#include <gtest/gtest.h>

namespace weightlift::testing {
namespace {

using detail::Seeks;

// `milliseconds` is what each read takes, or negative if it fails. All must be used.
Seeks verdict(bool direct, const std::vector<double>& milliseconds) {
  constexpr uint64_t kBegin = 100'000;
  constexpr uint64_t kEnd = kBegin + detail::kFewestBlocksToTestSeeks * 4096;
  size_t reads = 0;
  const Seeks seeks = detail::test_seeks(kBegin, kEnd, 4096, direct, [&](uint64_t offset) {
    EXPECT_TRUE(offset % 4096 == 0 && offset >= kBegin && offset + 4096 <= kEnd) << offset;
    const std::chrono::duration<double, std::milli> time(milliseconds.at(reads++));
    return time.count() < 0 ? std::nullopt : std::optional(std::chrono::round<detail::Duration>(time));
  });
  EXPECT_EQ(reads, milliseconds.size());
  return seeks;
}

TEST(SeekTest, TellsAStreamFromAVolume) {
  for (const bool direct : {false, true}) {
    EXPECT_EQ(verdict(direct, {30, 0.1, 30}), Seeks::Costly);
    EXPECT_EQ(verdict(direct, {30, 30}), Seeks::Cheap);
  }
}

TEST(SeekTest, IsNotFooledByOneHiccup) {
  EXPECT_EQ(verdict(/*direct=*/true, {100, 0.1, 0.1}), Seeks::Unnoticed);
  EXPECT_EQ(verdict(/*direct=*/true, {200, 30, 30}), Seeks::Cheap);
  EXPECT_EQ(verdict(/*direct=*/true, {30, 5, 30}), Seeks::Costly);
}

TEST(SeekTest, TrustsAQuickReadOnlyIfItIsDirect) {
  EXPECT_EQ(verdict(/*direct=*/true, {0.1}), Seeks::Unnoticed);
  EXPECT_EQ(verdict(/*direct=*/false, {0.1}), Seeks::Unknown);
}

TEST(SeekTest, LearnsNothingFromAReadThatFails) {
  EXPECT_EQ(verdict(/*direct=*/true, {-1}), Seeks::Unknown);
  EXPECT_EQ(verdict(/*direct=*/true, {30, -1}), Seeks::Unknown);
  EXPECT_EQ(verdict(/*direct=*/true, {30, 0.1, -1}), Seeks::Unknown);
}

}  // namespace
}  // namespace weightlift::testing
