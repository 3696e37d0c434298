#include "checkpoint/mapped_parts.h"

#include <algorithm>

#include "common/failure.h"

namespace weightlift::detail::checkpoint {
namespace {

// `candidates` are parts of one shard, by offset. Each is one range.
void map_shard(std::vector<Part>& parts, std::span<const size_t> candidates, std::vector<Buffer>& buffers) {
  const Part& first = parts[candidates.front()];
  uint64_t end = 0;
  for (const size_t index : candidates) end = std::max(end, parts[index].offset + parts[index].bytes);
  Buffer mapping = or_throw(Buffer::map(or_throw(first.file->slice(first.offset, end - first.offset))));

  std::vector<size_t> chosen;
  std::vector<Extent> places;
  for (const size_t index : candidates) {
    const Extent place{parts[index].offset - first.offset, parts[index].bytes};
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(mapping.data() + place.offset) % parts[index].alignment == 0;
    if (!is_aligned || (!places.empty() && place.offset < places.back().offset + places.back().length))
      continue;
    chosen.push_back(index);
    places.push_back(place);
  }
  std::vector<Buffer> owners = or_throw(mapping.split(places));
  for (size_t i = 0; i < chosen.size(); ++i) {
    buffers[chosen[i]] = std::move(owners[i]);
    parts[chosen[i]].needs_memory = false;
  }
}

}  // namespace

std::vector<Buffer> map_parts(std::vector<Part>& parts) {
  std::vector<size_t> candidates = in_file_order(parts);
  std::erase_if(candidates, [&](size_t index) {
    return !parts[index].needs_memory || parts[index].bytes == 0 || !parts[index].steps.empty();
  });
  std::vector<Buffer> buffers(parts.size());
  for (auto begin = candidates.begin(); begin != candidates.end();) {
    const auto end = std::find_if(begin, candidates.end(),
                                  [&](size_t index) { return parts[index].file != parts[*begin].file; });
    map_shard(parts, {begin, end}, buffers);
    begin = end;
  }
  return buffers;
}

}  // namespace weightlift::detail::checkpoint
