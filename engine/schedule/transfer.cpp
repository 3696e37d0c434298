#include "schedule/transfer.h"

#include <cassert>
#include <cerrno>

#include "base/retry.h"
#include "file/page_cache.h"

namespace weightlift::detail {
namespace {

[[maybe_unused]] bool may_follow(Transfer::State from, Transfer::State to) {
  using State = Transfer::State;
  switch (from) {
    case State::Waiting:
      return to == State::Prefaulting || to == State::Reading || to == State::Done;
    case State::Prefaulting:
    case State::Paused:
      return to == State::Waiting;
    case State::Reading:
      return to == State::Waiting || to == State::Paused || to == State::Read;
    case State::Read:
      return to == State::Copying || to == State::AwaitingCallbacks || to == State::Done;
    case State::Copying:
      return to == State::AwaitingCallbacks || to == State::Done;
    case State::AwaitingCallbacks:
      return to == State::InCallbacks || to == State::Done;
    case State::InCallbacks:
      return to == State::Done;
    case State::Done:
      break;
  }
  return false;
}

}  // namespace

void Transfer::enter(State state) {
  assert(may_follow(state_, state));
  state_ = state;
}

void Transfer::extend(const Chunk& following) {
  assert(state_ == State::Waiting && is_plain_copy() && chunk_.wanted_end == following.wanted_begin);
  chunk_.pieces.front().end = following.pieces.front().end;
  chunk_.wanted_end = following.wanted_end;
  chunk_.length += following.length;
}

void Transfer::reroute(const Plan& plan, const Routes& routes) {
  assert(state_ == State::Waiting);
  const Route before = chunk_.route;
  plan.route(chunk_, routes);
  if (chunk_.route != before) done_ = resume_offset_ = attempts_ = 0;
}

void Transfer::start_read(const OpenFile& file, bool on_ring) {
  assert(!needs_slot() && done_ < chunk_.length);
  enter(State::Reading);
  parked_ = file.is_parked() ? &file : nullptr;
  on_ring_ = on_ring;
  device = file.device;
  blocks_to_start = file.storage.blocks_to_start;
  direct = chunk_.is_direct();
  offset = chunk_.offset + done_;
  address = (chunk_.address != nullptr ? chunk_.address : slot_.data) + done_;
  length = static_cast<uint32_t>(chunk_.length - done_);
  result = 0;
}

void Transfer::before_read() {
  Request::before_read();
  if (parked_ == nullptr) return;
  lease_ = try_lease(*parked_);
  fd = !lease_.file ? -1 : direct ? lease_.file->own.direct : lease_.file->own.buffered;
}

int32_t Transfer::read_on_this_thread() {
  if (only_fetches()) {
    fetch_into_cache(fd, offset, length, chunk_.fetches_by_faults);
    return static_cast<int32_t>(length);
  }
  if (chunk_.route != Route::Mapped) return Request::read_on_this_thread();
  if (flight_.handle > 0) {
    // The mapping itself would read through handle number 0.
    fetch_into_cache(fd, offset, length, chunk_.fetches_by_faults);
  } else if (!cached_ && !(chunk_.fetches && chunk_.fetches_by_faults && faults_read_huge_pages())) {
    start_reading_exactly({address, length});
  }
  return make_resident(fd, offset, {address, length});
}

void Transfer::after_read(int32_t answer) {
  result = lease_.error != 0 ? -lease_.error : answer;
  lease_ = {};
}

Transfer::Verdict Transfer::classify_result(uint64_t block) {
  assert(state_ == State::Reading);
  if (only_fetches()) return Verdict::Fetched;
  if (result > 0) {
    done_ += static_cast<uint64_t>(result);
    if (chunk_.offset + done_ >= chunk_.wanted_end) return Verdict::Complete;
    // A short direct read can end anywhere. Go on from the last block boundary if that is progress, and
    // otherwise from the very byte, which some filesystems allow.
    const uint64_t boundary = align_down(done_, direct ? block : 1);
    if (boundary > resume_offset_) {
      done_ = resume_offset_ = boundary;
      attempts_ = 0;
    }
    return Verdict::Again;
  }
  if (is_transient(failure()) && ++attempts_ < kMostAttempts) {
    return attempts_ <= kQuickAttempts ? Verdict::Again : Verdict::Later;
  }
  // This filesystem doesn't allow a read from the very byte. From the boundary, a whole block may come.
  if (failure() == EINVAL && !began_on_boundary() && ++attempts_ <= kQuickAttempts) {
    done_ = resume_offset_;
    return Verdict::Again;
  }
  return Verdict::StepDown;
}

void Transfer::restart() {
  done_ = resume_offset_;
  attempts_ = 0;
}

Task& Transfer::start_prefault(const Prefault& prefault, Priority priority) {
  enter(State::Prefaulting);
  prefault_.prefault = prefault;
  return address_task(prefault_, priority);
}

Task& Transfer::start_copy(const Batch& batch, Priority priority) {
  enter(State::Copying);
  copy_.staged = {&batch, &chunk_, slot_.data};
  return address_task(copy_, priority);
}

Handover& Transfer::start_handover(const Batch& batch, Mailbox<Event>& events) {
  enter(State::InCallbacks);
  handover_.prepare({&batch, &chunk_, slot_.data}, events, {Event::Kind::TransferReturned, job_, this});
  return handover_;
}

Task& Transfer::address_task(Task& task, Priority priority) {
  task.priority = priority;
  task.done = {Event::Kind::TransferReturned, job_, this};
  return task;
}

Result<void> Transfer::PrefaultTask::work() {
  got_huge_pages = prefault.run();
  return {};
}

}  // namespace weightlift::detail
