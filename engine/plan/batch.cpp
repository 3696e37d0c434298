#include "plan/batch.h"

#include <limits>
#include <tuple>
#include <unordered_map>

#include "base/access.h"
#include "base/alignment.h"
#include "base/errors.h"
#include "memory/host_memory.h"

namespace weightlift::detail {
namespace {

// Staging beats reading into small pages only once copies have later reads to overlap with.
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
  const auto& buffer = Access::part(read.destination);
  if (buffer && buffer->memory->lost_in_fork()) {
    return Error(ErrorCode::Forked,
                 "the parent process was loading into this buffer at the fork: make a new one");
  }
  return Span{.offset = Access::base(read.file) + read.offset,
              .bytes = bytes,
              .row_bytes = reach == bytes ? bytes : read.length,
              .stride = reach == bytes ? bytes : stride,
              .memory = place.sink != nullptr ? nullptr : place.memory + place.offset,
              .sink = place.sink,
              .sink_offset = place.offset};
}

// Takes spans of one read each, whose `first_member` is the read's index. Says which to read in place, and
// gives each dma-buf its bracket.
void describe_memory(Batch& batch, const std::vector<Read>& reads, bool stage_unknown_memory) {
  Numbering dma_bufs;
  for (Span& span : batch.spans) {
    const Destination& destination = reads[span.first_member].destination;
    const MemoryHint hint = Access::hint(destination);
    span.in_place = hint == MemoryHint::HugePages || (hint == MemoryHint::Unknown && !stage_unknown_memory);

    const std::optional<int> fd = Access::dma_buf(destination);
    if (!fd) continue;
    span.bracket = static_cast<uint32_t>(dma_bufs.number(static_cast<uint64_t>(*fd)));
    if (*span.bracket == batch.brackets.size()) batch.brackets.push_back({.fd = *fd});
    batch.brackets[*span.bracket].missing += span.bytes;
    batch.brackets[*span.bracket].reads.push_back(span.first_member);
  }
}

void hold(Batch& batch, size_t read, const std::shared_ptr<BufferPart>& part) {
  if (batch.memories.empty() || batch.memories.back() != part->memory) batch.memories.push_back(part->memory);
  batch.parts.resize(batch.read_count);
  batch.parts[read] = part;
}

// Where the span starts in its sink, or in memory.
uint64_t target(const Span& span) {
  return span.sink != nullptr ? span.sink_offset : address_of(span.memory);
}

bool adjoins(const Span& before, const Span& after) {
  return before.source == after.source && before.sink == after.sink && before.in_place == after.in_place &&
         before.bracket == after.bracket && !before.strided() && !after.strided() &&
         before.offset + before.bytes == after.offset && target(before) + before.bytes == target(after);
}

// Takes spans of one read each, whose `first_member` is the read's index, and joins those that adjoin. An
// observer is told which read its bytes belong to, so for it they stay apart.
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
    const size_t read = span.first_member;
    batch.members.push_back(
        {read, Access::base(reads[read].file), batch.spans[joined - 1].bytes, span.bytes});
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

Result<Batch> Batch::from(const std::vector<Read>& reads, const LoadOptions& options) {
  Batch batch;
  batch.read_count = reads.size();
  batch.spans.reserve(reads.size());
  Numbering files;
  Numbering sinks;
  for (size_t index = 0; index < reads.size(); ++index) {
    const Read& read = reads[index];
    Result<Span> span = to_span(read);
    if (!span) {
      if (reads.size() == 1) return span.error();
      return make_error(span.error().code(), 0, FMT_COMPILE("read {}: {}"), index, span.error().message());
    }
    if (span->sink != nullptr && sinks.number(address_of(span->sink)) == batch.sinks.size()) {
      batch.sinks.push_back(span->sink);
    }
    if (span->bytes == 0) {
      batch.empty_reads.push_back(index);
      continue;
    }
    const auto& file = Access::open_file(read.file);
    span->source = files.number(address_of(file.get()));
    if (span->source == batch.files.size()) batch.files.push_back(file);

    const auto& buffer = Access::part(read.destination);
    if (buffer) hold(batch, index, buffer);
    span->first_member = index;
    batch.bytes += span->bytes;
    batch.spans.push_back(*span);
  }

  describe_memory(batch, reads, options.cache == Cache::Auto && batch.bytes >= kFewestBytesWorthStaging);
  if (options.order == Order::File) {
    std::sort(batch.spans.begin(), batch.spans.end(), [](const Span& a, const Span& b) {
      return std::tie(a.source, a.offset, a.first_member) < std::tie(b.source, b.offset, b.first_member);
    });
  }
  join_spans(batch, reads, options.observer != nullptr);
  if (auto checked = check_no_overlap(batch); !checked) return checked.error();
  return batch;
}

}  // namespace weightlift::detail
