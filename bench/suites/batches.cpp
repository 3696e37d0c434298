#include "suites/batches.h"

#include <algorithm>
#include <cstring>
#include <random>

#include <fmt/format.h>
#include <weightlift/engine.h>

#include "check.h"

namespace weightlift::bench {
namespace {

void load_batch(const std::vector<Read>& reads) {
  Engine engine = must(Engine::create());
  must(must(engine.submit(reads)).wait());
}

}  // namespace

Mode shuffled_batch(const Subject& subject, size_t reads) {
  std::mt19937_64 random(reads);
  const uint64_t typical = subject.size() / reads;
  std::vector<Extent> extents;
  for (uint64_t offset = 0; offset < subject.size(); offset += extents.back().length) {
    extents.push_back({offset, std::min((typical / 2 + random() % typical) | 1U, subject.size() - offset)});
  }
  std::shuffle(extents.begin(), extents.end(), random);

  const auto load = [extents](const Subject& from, Memory into) -> Delivery {
    const File file = from.open_file();
    std::vector<Read> batch;
    batch.reserve(extents.size());
    for (const Extent& extent : extents) {
      batch.push_back({file, extent.offset, extent.length,
                       into.part(static_cast<size_t>(extent.offset), static_cast<size_t>(extent.length))});
    }
    load_batch(batch);
    return {into, nullptr};
  };
  return {.name = fmt::format("{} reads", reads), .load = load, .queue = Queue::Auto};
}

Mode column_batch(size_t row_bytes, size_t columns) {
  const size_t width = row_bytes / columns;
  const auto load = [=](const Subject& from, Memory into) -> Delivery {
    const File file = from.open_file();
    const size_t rows = into.size() / row_bytes;
    std::vector<Read> batch;
    batch.reserve(columns);
    for (size_t column = 0; column < columns; ++column) {
      batch.push_back(
          {file, column * width, width, into.part(column * width * rows, width * rows), {rows, row_bytes}});
    }
    load_batch(batch);
    const auto unpack = [=] {
      const std::vector<std::byte> packed(into.begin(), into.end());
      for (size_t cell = 0; cell < rows * columns; ++cell) {
        std::memcpy(&into[cell % rows * row_bytes + cell / rows * width], &packed[cell * width], width);
      }
    };
    return {into, nullptr, unpack};
  };
  return {.name = fmt::format("{} columns", columns), .load = load, .queue = Queue::Auto};
}

}  // namespace weightlift::bench
