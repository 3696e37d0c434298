#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "support/fixtures.h"

namespace weightlift::testing {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  // Both ends included.
  size_t between(size_t low, size_t high) { return low + static_cast<size_t>(engine_() % (high - low + 1)); }
  bool one_in(size_t n) { return between(1, n) == 1; }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

struct KnownFile {
  File file;
  Bytes content;
};

// Reads of every shape, from a seed: tiny and large, strided, empty, adjoining, overlapping in the file,
// through slices, lined up or not. Their destinations lie in one arena with guard bytes between them.
class RandomBatch {
 public:
  static constexpr size_t kArenaBytes = 384 << 10;

  // What a read asks for, in terms of the whole file and of the arena.
  struct Wanted {
    size_t file, base, offset, length, count, position;  // `count` is that of all its rows.
    std::vector<Repeat> repeats;                         // Innermost first.
    bool to_sink;
    std::optional<int> dma_buf;
    const std::byte* mapped = nullptr;  // Where it lies instead, if it is in a mapping.
  };

  // If there is a `sink`, some reads go to it, at the offsets that they would have had in the arena.
  // Some others are said to lie in one of `dma_bufs`.
  RandomBatch(Dice& dice, const std::vector<KnownFile>& files, Sink* sink = nullptr,
              const std::vector<int>& dma_bufs = {});

  // Adds reads that make some ranges of `mapping` resident. It maps all of the file numbered `file`.
  void add_mapped(Dice& dice, const std::vector<KnownFile>& files, size_t file, Buffer& mapping);

  Guarded arena{kArenaBytes};
  std::vector<Read> reads;
  std::vector<Wanted> wanted;
  uint64_t bytes = 0;
  uint64_t mapped_bytes = 0;  // Among `bytes`.

  ::testing::AssertionResult has_read(size_t index) const;
  // Whether every read has arrived, and nothing else was written.
  ::testing::AssertionResult has_all() const { return arena.holds(expected_); }
  // Whether nothing outside the destinations was written.
  ::testing::AssertionResult stayed_inside() const;

 private:
  std::vector<std::byte> expected_;
  std::map<size_t, Bytes> mapped_content_;  // By file.
};

}  // namespace weightlift::testing
