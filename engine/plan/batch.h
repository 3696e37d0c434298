#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <weightlift/options.h>
#include <weightlift/read.h>

namespace weightlift::detail {

// What is known of a destination in memory.
enum class MemoryKind : uint8_t {
  Pinnable,      // It is read in place.
  Memfd,         // So is this, but it gets huge pages only on request.
  UnknownPages,  // It is staged, in case its pages are small.
  Unpinnable,
  Mapped,  // It shows the file's own bytes, so nothing is written to it.
};

// Some rows of a span, or some smaller groups of them, that are repeated as a whole.
struct Group {
  uint64_t bytes = 0;
  uint64_t stride = 0;
  uint64_t gap = 0;              // In the file, between one repetition and the next.
  const Group* inner = nullptr;  // Null if it consists of rows.
};

// Evenly spaced rows of one file, or groups of such, packed into one destination: a read, or several that
// adjoin both in the file and in the destination. Never empty. A "position" counts packed bytes; an "offset"
// is in the whole file, whatever window the caller used.
struct Span {
  size_t source = 0;  // Which of the batch's files.
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t row_bytes = 0;  // For a single range, this and the stride equal `bytes`.
  uint64_t stride = 0;
  const Group* groups = nullptr;  // The outermost, if there are any.

  std::byte* memory = nullptr;  // Null for a sink.
  Sink* sink = nullptr;
  uint64_t sink_offset = 0;
  MemoryKind memory_kind = MemoryKind::Pinnable;
  std::optional<uint32_t> dma_buf{};  // Which of the batch's dma-bufs it lies in, if any.

  size_t first_member = 0;  // Where its reads start in Batch::members.

  // Whether direct reads into its memory are worth trying.
  bool in_place() const { return memory_kind == MemoryKind::Pinnable || memory_kind == MemoryKind::Memfd; }
  bool mapped() const { return memory_kind == MemoryKind::Mapped; }
  bool strided() const { return row_bytes != bytes; }

  uint64_t offset_at(uint64_t position) const {
    uint64_t start = offset;
    for (const Group* group = groups; group != nullptr; group = group->inner) {
      start += position / group->bytes * group->stride;
      position %= group->bytes;
    }
    return start + position / row_bytes * stride + position % row_bytes;
  }
  // The offset just after the last byte that comes before `position`.
  uint64_t end_at(uint64_t position) const { return offset_at(position - 1) + 1; }
  uint64_t end() const { return end_at(bytes); }

  // How many of the bytes lie before `limit`, which is at least `offset`.
  uint64_t position_at(uint64_t limit) const;
  // The position at which the row that holds `position` ends.
  uint64_t row_end(uint64_t position) const { return position - position % row_bytes + row_bytes; }
};

// One of the caller's reads, as part of a span.
struct Member {
  size_t read = 0;    // Its index in the caller's list.
  uint64_t base = 0;  // Where its File starts in the whole file.
  uint64_t end = 0;   // The position in the span at which it ends.
};

// A file of a batch, and the part of it that the batch reads.
struct BatchFile {
  std::shared_ptr<OpenFile> file;
  uint64_t begin = UINT64_MAX;  // Its spans lie between these offsets.
  uint64_t end = 0;
  uint64_t bytes = 0;
  uint64_t mapped_bytes = 0;  // Among `bytes`.
};

// A dma-buf of a batch, and what the batch puts into it.
struct BatchDmaBuf {
  int fd = -1;
  uint64_t bytes = 0;
  std::vector<size_t> reads{};
};

// The caller's reads, checked and put in the order in which they will be started. It never changes once it is
// made, so any thread may read it.
struct Batch {
  static Result<Batch> from(const std::vector<Read>& reads, const LoadOptions& options);

  // The reads that make up a span, by position.
  std::span<const Member> members_of(size_t span) const {
    const size_t end = span + 1 < spans.size() ? spans[span + 1].first_member : members.size();
    return {members.data() + spans[span].first_member, members.data() + end};
  }

  std::vector<Span> spans;
  std::forward_list<Group> groups;  // The spans point to these, so a batch is only ever moved.
  std::vector<Member> members;
  std::vector<size_t> empty_reads;  // In ascending order.
  size_t read_count = 0;
  uint64_t bytes = 0;
  uint64_t bytes_to_memory = 0;  // Without those that are mapped.

  // In the order that the reads first name them.
  std::vector<BatchFile> files;
  std::vector<Sink*> sinks;
  std::vector<BatchDmaBuf> dma_bufs;
};

// `error` as the caller should see it: with the read's index, if there are several.
Error error_in_read(const Error& error, size_t index, size_t read_count);

}  // namespace weightlift::detail
