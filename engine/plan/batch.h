#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <weightlift/options.h>
#include <weightlift/read.h>

#include "memory/dma_buf.h"
#include "memory/host_memory.h"
#include "plan/span.h"

namespace weightlift::detail {

// One of the caller's reads, as part of a span.
struct Member {
  size_t read = 0;       // Its index in the caller's list.
  uint64_t base = 0;     // Where its File starts in the whole file.
  uint64_t end = 0;      // The position in the span at which it ends.
  uint64_t missing = 0;  // How many of its bytes have yet to arrive.
};

// The caller's reads, checked and put in the order in which they will be started.
struct Batch {
  static Result<Batch> from(const std::vector<Read>& reads, const LoadOptions& options);

  // Counts the positions [begin, end) of a span as delivered, and calls `complete` with the index of each
  // read that this finishes.
  template <typename Complete>
  void deliver(size_t span, uint64_t begin, uint64_t end, const Complete& complete) {
    Member* first = members.data() + spans[span].first_member;
    Member* last = members.data() + (span + 1 < spans.size() ? spans[span + 1].first_member : members.size());
    Member* member = std::partition_point(first, last, [&](const Member& m) { return m.end <= begin; });
    for (; begin < end; ++member) {
      const uint64_t stop = std::min(end, member->end);
      member->missing -= stop - begin;
      if (member->missing == 0) complete(member->read);
      begin = stop;
    }
  }

  std::vector<Span> spans;
  std::vector<Member> members;
  std::vector<size_t> empty_reads;
  size_t read_count = 0;
  uint64_t bytes = 0;

  // In the order that the reads first name them.
  std::vector<std::shared_ptr<OpenFile>> files;
  std::vector<Sink*> sinks;
  std::vector<Bracket> brackets;
  std::vector<std::shared_ptr<HostMemory>> memories;  // Of the buffers.

  // By read, if any is into a buffer. The scheduler never looks: the handle drops each as it names the read.
  std::vector<std::shared_ptr<BufferPart>> parts;
};

}  // namespace weightlift::detail
