#include "schedule/scheduler.h"

#include <algorithm>
#include <utility>

namespace weightlift::detail {

Scheduler::Scheduler(const Limits& limits, Platform& platform, Doorbell& doorbell,
                     std::shared_ptr<StagingPool> staging, std::string why_no_ring)
    : limits_(limits),
      clock_(platform),
      doorbell_(doorbell),
      ring_(platform.ring() != nullptr
                ? std::make_optional<SharedRing>(*platform.ring(), platform, platform.has_pools())
                : std::nullopt),
      devices_(limits, platform, events_, ring_ ? &*ring_ : nullptr, std::move(staging)),
      copiers_(platform.make_helpers("weightlift-copy", limits.cores, events_)),
      callback_threads_(platform.make_helpers("weightlift-sink", limits.threads, events_)),
      sync_threads_(platform.make_helpers("weightlift-sync", limits.threads, events_)),
      services_{.limits = limits_,
                .platform = platform,
                .events = events_,
                .has_ring = ring_.has_value(),
                .why_no_ring = std::move(why_no_ring),
                .devices = devices_,
                .gate = gate_,
                .lent = lent_,
                .copiers = *copiers_,
                .callback_threads = *callback_threads_,
                .sync_threads = *sync_threads_} {}

void Scheduler::step() {
  take_events();
  take_reads();
  gate_.collect();
  for (bool more_turns = true; more_turns || !changed_.empty(); flush_ring()) {
    advance_jobs();
    more_turns = give_turns();
  }
  wake_helpers();
  release_idle_resources();
}

// Notes that the job must be advanced in this step.
Job& Scheduler::changed(Job& job) {
  if (!changed_.contains(job.change())) changed_.push(job.change());
  return job;
}

// No job ends in here, so every event that was taken is still valid when its turn comes.
void Scheduler::take_events() {
  for (Fifo<Event> events = events_.take(); !events.empty();) {
    const Event* event = events.pop();
    if (event->kind == Event::Kind::Submitted) jobs_.push(*event->job);
    changed(*event->job).on_event(*event);
  }
}

void Scheduler::take_reads() {
  const auto take = [this](Fifo<Request> reads) {
    while (auto* transfer = static_cast<Transfer*>(reads.pop())) changed(transfer->job()).on_read(*transfer);
  };
  if (ring_) take(ring_->reap());
  devices_.for_each([&](Device& device) {
    for (Fifo<Transfer> resumed = device.take_resumed(); Transfer* transfer = resumed.pop();)
      changed(transfer->job()).on_resumed(*transfer);
    take(device.reap_pool());
  });
}

void Scheduler::advance_jobs() {
  while (true) {
    // A job that ends may let others through the gate.
    while (const Gate::Ticket* ticket = gate_.next_admitted()) changed(ticket->job()).on_admitted();
    const Job::Change* change = changed_.pop();
    if (change == nullptr) return;
    ++visits_;
    Job& job = *change->job;
    job.advance();
    if (next_release_ == kNever) next_release_ = clock_.now() + kIdleInterval;
    if (job.state() != Job::State::Ended) continue;
    jobs_.remove(job);
    job.end();
  }
}

// Stops after a few, so that the drive can start on their reads. Returns whether it did stop early.
bool Scheduler::give_turns() {
  constexpr int kMostTurnsAtOnce = 32;
  // A job that fails in its turn has left every line, so the other turns can go on before it is advanced.
  for (int turns = 0; turns < kMostTurnsAtOnce; ++turns) {
    const Turn* turn = devices_.next_turn();
    if (turn == nullptr) return false;
    ++visits_;
    if (turn->job().take_turn(turn->need())) changed(turn->job());
  }
  return true;
}

void Scheduler::flush_ring() {
  if (!ring_) return;
  SharedRing::Refused refused = ring_->flush();
  while (auto* transfer = static_cast<Transfer*>(refused.requests.pop()))
    changed(transfer->job()).on_refused(*transfer, refused.error);
}

// Only now that the drives have their next reads. A helper that wakes may take this thread's core for as long
// as a copy lasts, and a drive that has just completed all its reads would idle meanwhile.
void Scheduler::wake_helpers() {
  for (Helpers* helpers : {copiers_.get(), callback_threads_.get(), sync_threads_.get()}) helpers->flush();
  devices_.for_each([](const Device& device) { device.helpers().flush(); });
}

// Once nothing is left to give back, the engine sleeps until its next load.
void Scheduler::release_idle_resources() {
  if (next_release_ == kNever || clock_.now() < next_release_) return;
  bool holds_any = devices_.release_if_idle();
  for (Helpers* helpers : {copiers_.get(), callback_threads_.get(), sync_threads_.get()})
    holds_any |= helpers->release_if_idle();
  next_release_ = holds_any ? clock_.now() + kIdleInterval : kNever;
}

Time Scheduler::deadline() const {
  return std::min({next_release_, devices_.deadline(), ring_ ? ring_->deadline() : kNever});
}

void Scheduler::wait() { poller_.wait(doorbell_, ring_ ? ring_->completion_fd() : -1, deadline()); }

void Scheduler::shut_down() {
  take_events();
  for (Job* job = jobs_.front(); job != nullptr; job = job->next) changed(*job).on_shutdown();
}

}  // namespace weightlift::detail
