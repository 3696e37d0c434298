#include "schedule/streams.h"

#include <algorithm>
#include <bit>
#include <cassert>

namespace weightlift::detail {

uint32_t Streams::busy_handles(const OpenFile* file) const {
  uint32_t busy = 0;
  for (const Handle& handle : handles_) busy |= handle.file == file && handle.busy ? 1U << handle.number : 0;
  return busy;
}

bool Streams::has_free_handle(Choice choice) const {
  return choice.handles == 0 ||
         static_cast<uint32_t>(std::countr_one(busy_handles(choice.file))) < choice.handles;
}

uint32_t Streams::start(Choice choice, uint64_t offset, uint64_t length) {
  assert(has_free_handle(choice) && in_flight_ < Tuner::kMostStreams);
  ++in_flight_;
  if (choice.handles == 0) return 0;

  constexpr uint64_t kReadAhead = 1 << 20;  // A read this near to a handle's offset costs no seek.
  auto number = static_cast<uint32_t>(std::countr_one(busy_handles(choice.file)));
  for (const Handle& handle : handles_) {
    if (handle.file != choice.file || handle.busy || handle.number >= choice.handles) continue;
    if (std::max(offset, handle.offset) - std::min(offset, handle.offset) > kReadAhead) continue;
    number = handle.number;
    break;
  }
  // It takes the place of its own entry, or else of the oldest that isn't busy.
  Handle* entry = &handles_.back();
  for (Handle& handle : handles_) {
    if (!handle.busy) entry = &handle;
    if (handle.file == choice.file && handle.number == number) break;
  }
  std::move_backward(handles_.data(), entry, entry + 1);
  handles_.front() = {choice.file, number, true, offset + length};
  return number;
}

void Streams::end(Choice choice, uint32_t handle) {
  --in_flight_;
  if (choice.handles == 0) return;
  for (Handle& entry : handles_) entry.busy &= entry.file != choice.file || entry.number != handle;
}

}  // namespace weightlift::detail
