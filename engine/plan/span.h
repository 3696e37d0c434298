#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <weightlift/read.h>

namespace weightlift::detail {

// Evenly spaced rows of one file, packed into one destination: a read, or several that adjoin both in the
// file and in the destination. Never empty. A "position" counts packed bytes; an "offset" is in the whole
// file, whatever window the caller used.
struct Span {
  size_t source = 0;  // Which of the batch's files.
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t row_bytes = 0;  // For a single range, this and the stride equal `bytes`.
  uint64_t stride = 0;

  std::byte* memory = nullptr;  // Null for a sink.
  Sink* sink = nullptr;
  uint64_t sink_offset = 0;
  bool in_place = true;               // Whether direct reads into its memory are worth trying.
  std::optional<uint32_t> bracket{};  // Which of the batch's, if it lies in a dma-buf.

  size_t first_member = 0;  // Where its reads start in Batch::members.

  bool strided() const { return row_bytes != bytes; }

  uint64_t offset_at(uint64_t position) const {
    return offset + position / row_bytes * stride + position % row_bytes;
  }
  // The offset just after the last byte that comes before `position`.
  uint64_t end_at(uint64_t position) const { return offset_at(position - 1) + 1; }
  uint64_t end() const { return end_at(bytes); }

  // How many of the bytes lie before `limit`, which is at least `offset`.
  uint64_t position_at(uint64_t limit) const {
    const uint64_t distance = limit - offset;
    return std::min(bytes, distance / stride * row_bytes + std::min(distance % stride, row_bytes));
  }
  // The position at which the row that holds `position` ends.
  uint64_t row_end(uint64_t position) const { return position - position % row_bytes + row_bytes; }
};

}  // namespace weightlift::detail
