#include "plan/batch.h"

#include <limits>
#include <tuple>
#include <unordered_map>

#include "base/access.h"
#include "base/alignment.h"
#include "base/errors.h"

namespace weightlift::detail {
namespace {

// Staging beats reading into small pages only in a load that is long enough to copy some chunks while it
// reads others.
constexpr uint64_t kFewestBytesWorthStaging = 16 << 20;

// Gives each distinct key the next number.
class Numbering {
 public:
  size_t number(uint64_t key) {
    if (numbers_.empty() || key != last_)
      last_number_ = numbers_.try_emplace(key, numbers_.size()).first->second;
    last_ = key;
    return last_number_;
  }

 private:
  std::unordered_map<uint64_t, size_t> numbers_;
  uint64_t last_ = 0;
  size_t last_number_ = 0;
};

// Checks a read. The span has no bytes if the read is empty, and no source or members yet.
Result<Span> to_span(const Read& read) {
  const uint64_t count = read.repeat.count;
  const uint64_t stride = read.repeat.stride;
  const bool empty = read.length == 0 || count == 0;
  const bool repeats = !empty && count > 1;
  if (repeats && stride < read.length) {
    return make_error(ErrorCode::InvalidArgument, 0,
                      FMT_COMPILE("ranges of {} bytes with a stride of {} overlap: make the stride at least "
                                  "the length"),
                      read.length, stride);
  }
  uint64_t reach = empty ? 0 : read.length;
  if (repeats) {
    if (count - 1 > (std::numeric_limits<uint64_t>::max() - reach) / stride) {
      return make_error(ErrorCode::OutOfRange, 0,
                        FMT_COMPILE("{} ranges with a stride of {} overflow 64 bits: check the sizes"), count,
                        stride);
    }
    reach += (count - 1) * stride;
  }
  if (!fits(read.offset, reach, read.file.size())) return read.file.slice(read.offset, reach).error();

  const uint64_t bytes = read.length * count;  // At most `reach`.
  const Access::Place place = Access::place(read.destination);
  if (!fits(place.offset, bytes, place.size)) {
    return make_error(
        ErrorCode::OutOfRange, 0,
        FMT_COMPILE("{} bytes of '{}' don't fit a destination of {} bytes from offset {}: give a "
                    "larger one, or ask for a slice"),
        bytes, read.file.name(), place.size, place.offset);
  }
  if (empty) return Span{.sink = place.sink};
  if (place.sink == nullptr && place.memory == nullptr) {
    return Error(ErrorCode::InvalidArgument, "the destination is a null pointer: allocate it first");
  }
  return Span{.offset = Access::base(read.file) + read.offset,
              .bytes = bytes,
              .row_bytes = reach == bytes ? bytes : read.length,
              .stride = reach == bytes ? bytes : stride,
              .memory = place.sink != nullptr ? nullptr : place.memory + place.offset,
              .sink = place.sink,
              .sink_offset = place.offset};
}

// For spans that hold one read each. Says which to read in place, and lists the dma-bufs.
void describe_memory(Batch& batch, const std::vector<Read>& reads, bool stage_unknown_memory) {
  Numbering dma_bufs;
  for (Span& span : batch.spans) {
    const Destination& destination = reads[span.read].destination;
    const MemoryHint hint = Access::hint(destination);
    span.in_place = hint == MemoryHint::HugePages || (hint == MemoryHint::Unknown && !stage_unknown_memory);

    const std::optional<int> fd = Access::dma_buf(destination);
    if (!fd) continue;
    span.dma_buf = static_cast<uint32_t>(dma_bufs.number(static_cast<uint64_t>(*fd)));
    if (*span.dma_buf == batch.dma_bufs.size()) batch.dma_bufs.push_back({.fd = *fd});
    batch.dma_bufs[*span.dma_buf].bytes += span.bytes;
    batch.dma_bufs[*span.dma_buf].reads.push_back(span.read);
  }
}

// Where the span starts in its sink, or in memory.
uint64_t target(const Span& span) {
  return span.sink != nullptr ? span.sink_offset : address_of(span.memory);
}

bool adjoins(const Span& before, const Span& after) {
  return before.source == after.source && before.sink == after.sink && before.in_place == after.in_place &&
         before.dma_buf == after.dma_buf && !before.strided() && !after.strided() &&
         before.offset + before.bytes == after.offset && target(before) + before.bytes == target(after);
}

// For spans that hold one read each. Joins those that adjoin, and lists each one's members. An observer is
// told which read its bytes belong to, so the spans of an observed load stay apart.
void join_spans(Batch& batch, const std::vector<Read>& reads, bool observed) {
  batch.members.reserve(batch.spans.size());
  size_t joined = 0;
  for (size_t i = 0; i < batch.spans.size(); ++i) {
    const Span span = batch.spans[i];
    if (joined > 0 && !observed && adjoins(batch.spans[joined - 1], span)) {
      Span& before = batch.spans[joined - 1];
      before.row_bytes = before.stride = before.bytes += span.bytes;
    } else {
      batch.spans[joined] = span;
      batch.spans[joined++].first_member = batch.members.size();
    }
    batch.members.push_back({span.read, Access::base(reads[span.read].file), batch.spans[joined - 1].bytes});
  }
  batch.spans.resize(joined);
}

// The caller's index of the read that holds `position` of `span`.
size_t read_at(const Batch& batch, const Span& span, uint64_t position) {
  size_t member = span.first_member;
  while (batch.members[member].end <= position) ++member;
  return batch.members[member].read;
}

Result<void> check_no_overlap(const Batch& batch) {
  std::vector<const Span*> sorted;
  sorted.reserve(batch.spans.size());
  for (const Span& span : batch.spans) sorted.push_back(&span);
  std::sort(sorted.begin(), sorted.end(), [](const Span* a, const Span* b) {
    return std::pair(address_of(a->sink), target(*a)) < std::pair(address_of(b->sink), target(*b));
  });
  for (size_t i = 1; i < sorted.size(); ++i) {
    const Span& before = *sorted[i - 1];
    const Span& after = *sorted[i];
    const uint64_t distance = target(after) - target(before);
    if (before.sink == after.sink && distance < before.bytes) {
      return make_error(ErrorCode::InvalidArgument, 0,
                        FMT_COMPILE("the destinations of reads {} and {} overlap: give each its own bytes"),
                        read_at(batch, before, distance), read_at(batch, after, 0));
    }
  }
  return {};
}

}  // namespace

Error error_in_read(const Error& error, size_t index, size_t read_count) {
  return read_count == 1 ? error
                         : make_error(error.code(), 0, FMT_COMPILE("read {}: {}"), index, error.message());
}

Result<Batch> Batch::from(const std::vector<Read>& reads, const LoadOptions& options) {
  Batch batch;
  batch.read_count = reads.size();
  batch.spans.reserve(reads.size());
  Numbering files;
  Numbering sinks;
  for (size_t index = 0; index < reads.size(); ++index) {
    const Read& read = reads[index];
    Result<Span> span = to_span(read);
    if (!span) return error_in_read(span.error(), index, reads.size());
    if (span->sink != nullptr && sinks.number(address_of(span->sink)) == batch.sinks.size()) {
      batch.sinks.push_back(span->sink);
    }
    if (span->bytes == 0) {
      batch.empty_reads.push_back(index);
      continue;
    }
    const auto& file = Access::open_file(read.file);
    span->source = files.number(address_of(file.get()));
    if (span->source == batch.files.size()) batch.files.push_back({file});
    BatchFile& source = batch.files[span->source];
    source.begin = std::min(source.begin, span->offset);
    source.end = std::max(source.end, span->end());
    span->read = index;
    batch.bytes += span->bytes;
    batch.spans.push_back(*span);
  }

  describe_memory(batch, reads, options.cache == Cache::Auto && batch.bytes >= kFewestBytesWorthStaging);
  if (options.order == Order::File) {
    std::sort(batch.spans.begin(), batch.spans.end(), [](const Span& a, const Span& b) {
      return std::tie(a.source, a.offset, a.read) < std::tie(b.source, b.offset, b.read);
    });
  }
  join_spans(batch, reads, options.observer != nullptr);
  if (auto checked = check_no_overlap(batch); !checked) return checked.error();
  return batch;
}

}  // namespace weightlift::detail
