#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/clock.h"
#include "file/storage.h"

namespace weightlift::detail {

// The shortest range that test_seeks() can use, in blocks.
inline constexpr uint64_t kFewestBlocksToTestSeeks = 16;

// Reads the block at an offset, and returns how long that took, or nothing if it failed.
using TimedRead = std::function<std::optional<Duration>(uint64_t offset)>;

// Where test_seeks() seeks to, in order.
inline std::array<uint64_t, 2> offsets_of_seeks(uint64_t begin, uint64_t end, uint64_t block) {
  const uint64_t quarter = (end - begin) / 4;
  return {align_down(begin + 2 * quarter, block), align_down(begin + quarter, block)};
}

// Finds out what seeks cost, from up to three blocks between `begin` and `end`. A volume takes as long for
// the block after one that it has just read as for any other. A mount that streams has that block at hand.
// Unless the reads are `direct`, a quick one may have come from the page cache, and proves nothing.
inline Seeks test_seeks(uint64_t begin, uint64_t end, uint64_t block, bool direct, const TimedRead& read) {
  constexpr std::chrono::milliseconds kQuick{2};
  const auto [first, second] = offsets_of_seeks(begin, end, block);
  const Seeks if_quick = direct ? Seeks::Unnoticed : Seeks::Unknown;

  const std::optional<Duration> seek = read(first);
  if (!seek) return Seeks::Unknown;
  if (*seek < kQuick) return if_quick;
  const std::optional<Duration> next = read(first + block);
  if (!next) return Seeks::Unknown;
  if (*next >= kQuick && *next > *seek / 4) return Seeks::Cheap;
  // The first read may only have met a hiccup.
  const std::optional<Duration> second_seek = read(second);
  if (!second_seek) return Seeks::Unknown;
  if (*second_seek < kQuick) return if_quick;
  return *next >= kQuick && *next > *second_seek / 4 ? Seeks::Cheap : Seeks::Costly;
}

}  // namespace weightlift::detail
