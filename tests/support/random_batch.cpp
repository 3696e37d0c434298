#include "support/random_batch.h"

#include <algorithm>
#include <cstring>

namespace weightlift::testing {
namespace {

// A number up to `most` that is often at or beside a block boundary.
size_t awkward(Dice& dice, size_t most) {
  size_t value = dice.between(0, std::min(most, dice.among<size_t>({16, 700, 9000, most, most})));
  if (dice.one_in(2)) value = value / 4096 * 4096 + dice.among<size_t>({0, 0, 0, 1, 512, 4095});
  return std::min(value, most);
}

void repeat(Dice& dice, RandomBatch::Wanted& read, size_t in_file, size_t in_arena) {
  size_t reach = read.length;
  for (size_t left = dice.among<size_t>({1, 1, 2, 3}); left > 0 && read.count > 0; --left) {
    const size_t stride = reach + dice.among<size_t>({0, 1, 100, 4096, 8192, 33000, 50000});
    const size_t most = std::min((in_file - reach) / stride + 1, in_arena / (read.length * read.count));
    const size_t count =
        dice.between(left == 1 ? 0 : 1, std::min<size_t>(most, left == 1 ? 500 / read.count : 5));
    read.repeats.emplace_back(count, stride);
    read.count *= count;
    reach += (std::max<size_t>(count, 1) - 1) * stride;
  }
}

size_t offset_of_row(const RandomBatch::Wanted& read, size_t row) {
  uint64_t offset = read.offset;
  uint64_t rest = row;
  for (const Repeat& repeat : read.repeats) {
    offset += rest % repeat.count * repeat.stride;
    rest /= repeat.count;
  }
  return static_cast<size_t>(offset);
}

Destination destination_of(Dice& dice, const RandomBatch::Wanted& read, std::byte* arena, Sink* sink) {
  if (read.to_sink) return {*sink, read.position};
  if (read.dma_buf) return {arena + read.position, read.length * read.count, DmaBuf(*read.dma_buf)};
  return {arena + read.position, read.length * read.count,
          dice.one_in(10) ? MemoryHint::Unpinnable : MemoryHint::Unknown};
}

template <typename T>
void shuffle(Dice& dice, std::vector<T>& items) {
  for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[dice.between(0, i - 1)]);
}

}  // namespace

RandomBatch::RandomBatch(Dice& dice, const std::vector<KnownFile>& files, Sink* sink,
                         const std::vector<int>& dma_bufs)
    : expected_(kArenaBytes) {
  std::memset(expected_.data(), static_cast<int>(Guarded::kGuard), kArenaBytes);
  size_t file = 0;
  size_t file_end = 0;
  size_t arena_end = 0;
  for (size_t left = dice.among<size_t>({0, 1, 1, 2, 5, 12, 40}); left > 0; --left) {
    if (dice.one_in(4)) file = dice.between(0, files.size() - 1);
    const Bytes content = files[file].content;
    Wanted next{.file = file,
                .base = 0,
                .offset = 0,
                .length = 0,
                .count = 1,
                .position = 0,
                .repeats = {},
                .to_sink = sink != nullptr && dice.one_in(2),
                .dma_buf = {}};

    const bool follows = dice.one_in(2);
    next.offset = follows ? std::min(content.size(), file_end + dice.among<size_t>({0, 0, 0, 3, 5000, 40000}))
                          : awkward(dice, content.size());
    next.position = arena_end + (follows && dice.one_in(2) ? 0 : dice.between(1, 100));
    if (dice.one_in(2)) next.position += (next.offset - next.position) % 4096;
    if (next.position > kArenaBytes) break;

    const size_t in_file = content.size() - next.offset;
    const size_t in_arena = kArenaBytes - next.position;
    next.length = dice.one_in(8) ? std::min(in_file, in_arena) : awkward(dice, std::min(in_file, in_arena));
    if (next.length > 0 && dice.one_in(3)) repeat(dice, next, in_file, in_arena);
    next.base = dice.one_in(4) ? dice.between(0, next.offset) : 0;

    for (size_t row = 0; row < next.count && next.length > 0; ++row) {
      std::memcpy(&expected_[next.position + row * next.length], &content[offset_of_row(next, row)],
                  next.length);
      file_end = offset_of_row(next, row) + next.length;
    }
    arena_end = next.position + next.length * next.count;
    bytes += next.length * next.count;
    wanted.push_back(next);
  }

  if (dice.one_in(2)) shuffle(dice, wanted);
  for (Wanted& read : wanted) {
    if (!read.to_sink && !dma_bufs.empty() && !dice.one_in(3))
      read.dma_buf = dma_bufs[dice.between(0, dma_bufs.size() - 1)];
    const File& whole = files[read.file].file;
    reads.push_back({must(whole.slice(read.base, whole.size() - read.base)), read.offset - read.base,
                     read.length, destination_of(dice, read, arena.data(), sink)});
    if (read.repeats.empty()) continue;
    reads.back().repeat = read.repeats.front();
    reads.back().outer_repeats.assign(read.repeats.begin() + 1, read.repeats.end());
  }
}

void RandomBatch::add_mapped(Dice& dice, const std::vector<KnownFile>& files, size_t file, Buffer& mapping) {
  const size_t size = files[file].content.size();
  mapped_content_[file] = files[file].content;
  size_t end = 0;
  for (size_t left = dice.among<size_t>({1, 1, 3, 10}); left > 0; --left) {
    const size_t offset = end + (dice.one_in(2) ? 0 : awkward(dice, (size - end) / 2));
    const size_t length = dice.one_in(4) ? size - offset : awkward(dice, size - offset);
    const auto place = static_cast<ptrdiff_t>(dice.between(0, reads.size()));
    reads.insert(reads.begin() + place,
                 {files[file].file, offset, length, Destination::in_mapping(mapping, offset)});
    wanted.insert(
        wanted.begin() + place,
        {.file = file, .offset = offset, .length = length, .count = 1, .mapped = mapping.data() + offset});
    end = offset + length;
    bytes += length;
    mapped_bytes += length;
  }
}

::testing::AssertionResult RandomBatch::has_read(size_t index) const {
  const Wanted& read = wanted.at(index);
  if (read.mapped != nullptr)
    return same_bytes({read.mapped, read.length},
                      mapped_content_.at(read.file).subspan(read.offset, read.length));
  return same_bytes(arena.bytes().subspan(read.position, read.length * read.count),
                    Bytes(expected_).subspan(read.position, read.length * read.count));
}

::testing::AssertionResult RandomBatch::stayed_inside() const {
  std::vector<std::byte> allowed = expected_;
  for (const Wanted& read : wanted) {
    if (read.mapped != nullptr) continue;
    std::memcpy(allowed.data() + read.position, arena.bytes().data() + read.position,
                read.length * read.count);
  }
  return arena.holds(allowed);
}

}  // namespace weightlift::testing
