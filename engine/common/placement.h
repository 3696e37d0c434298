#pragma once

// Gives memory to parts of files that are loaded together, so that they need no copy. A list of parts may be
// of any type that derives from Placeable.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <weightlift/checkpoint.h>

#include "common/failure.h"

namespace weightlift::detail {

// Runs of `run_bytes` in a file, one for each index into `steps`, which are packed together in memory.
struct Placeable {
  Read read_into(const Destination& destination) const {
    if (steps.empty()) return {*file, offset, run_bytes, destination};
    return {*file, offset, run_bytes, destination, steps.front(), {steps.begin() + 1, steps.end()}};
  }

  // For the buffer that place_parts() gave it.
  Destination within(Buffer& buffer) const {
    return is_mapped ? Destination::in_mapping(buffer) : Destination(buffer);
  }

  uint64_t offset_of_run(uint64_t run) const {
    uint64_t found = offset;
    for (const Repeat& step : steps) found += std::exchange(run, run / step.count) % step.count * step.stride;
    return found;
  }

  // Lining a part up with its file wastes up to a block, so it is done only if the padding is at most a
  // sixteenth of the part. The 64 bytes more let even the smallest follow its neighbour in the file.
  uint64_t padding_allowed() const { return 64 + std::min<uint64_t>(bytes / 16, file->alignment()); }

  // The most bytes that it adds to a layout, with padding.
  uint64_t most_room() const { return bytes + std::max(alignment, padding_allowed()); }

  const File* file = nullptr;  // The same for all the parts of one file.
  uint64_t offset = 0;
  uint64_t run_bytes = 0;
  std::vector<Repeat> steps{};  // Innermost first.
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  bool needs_memory = true;  // False if it has a destination, or a place in a mapping.
  bool is_mapped = false;
};

// The parts' indices, by file and offset.
template <typename Part>
std::vector<size_t> in_file_order(const std::vector<Part>& parts) {
  std::vector<size_t> order(parts.size());
  std::iota(order.begin(), order.end(), size_t{0});
  const auto key = [&](size_t i) {
    return std::tuple(reinterpret_cast<uintptr_t>(parts[i].file), parts[i].offset, i);
  };
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return key(a) < key(b); });
  return order;
}

// Lays the parts out in file order, so that neighbours in a file adjoin in memory. Those that don't need
// memory get empty extents.
template <typename Part>
TensorLayout lay_out_parts(const std::vector<Part>& parts) {
  Layout layout;
  std::vector<Extent> extents(parts.size());
  for (const size_t index : in_file_order(parts)) {
    const Placeable& part = parts[index];
    if (!part.needs_memory) continue;
    Layout lined_up = layout;
    extents[index] = or_throw(lined_up.append(part.bytes, part.alignment, *part.file, part.offset));
    if (extents[index].offset - layout.size() <= part.padding_allowed()) {
      layout = lined_up;
    } else {
      extents[index] = or_throw(layout.append(part.bytes, part.alignment));
    }
  }
  return {std::move(extents), layout.size(), layout.alignment()};
}

// `candidates` are parts of one file, by offset. Each is one range.
template <typename Part>
void map_from_one_file(std::vector<Part>& parts, std::span<const size_t> candidates,
                       std::vector<Buffer>& buffers) {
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
    parts[chosen[i]].is_mapped = true;
  }
}

// Maps the parts that need memory and can do without a copy, with one mapping for each file, and marks them.
// Returns a buffer for each part, which is empty unless the part is mapped.
template <typename Part>
std::vector<Buffer> map_parts(std::vector<Part>& parts) {
  std::vector<size_t> candidates = in_file_order(parts);
  std::erase_if(candidates, [&](size_t index) {
    return !parts[index].needs_memory || parts[index].bytes == 0 || !parts[index].steps.empty();
  });
  std::vector<Buffer> buffers(parts.size());
  for (auto begin = candidates.begin(); begin != candidates.end();) {
    const auto end = std::find_if(begin, candidates.end(),
                                  [&](size_t index) { return parts[index].file != parts[*begin].file; });
    map_from_one_file(parts, {begin, end}, buffers);
    begin = end;
  }
  return buffers;
}

// A buffer for each part, which is empty for one that needed none. Those that aren't mapped share one new
// allocation.
template <typename Part>
std::vector<Buffer> place_parts(std::vector<Part>& parts, bool may_map) {
  std::vector<Buffer> buffers = may_map ? map_parts(parts) : std::vector<Buffer>(parts.size());
  const TensorLayout layout = lay_out_parts(parts);
  std::vector<Buffer> allocated =
      or_throw(or_throw(Buffer::allocate(layout.size, layout.alignment)).split(layout.extents));
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].needs_memory) buffers[i] = std::move(allocated[i]);
  }
  return buffers;
}

}  // namespace weightlift::detail
