#include "schedule/load_status.h"

namespace weightlift::detail {

LoadStatus::LoadStatus(const Batch& batch)
    : progress_{.bytes_total = batch.bytes, .reads_total = batch.read_count}, completed_(batch.empty_reads) {
  completed_.reserve(batch.read_count);
}

void LoadStatus::deliver(Batch& batch, const Piece& piece) {
  const std::lock_guard lock(mutex_);
  const size_t before = completed_.size();
  progress_.bytes_done += piece.end - piece.begin;
  if (batch.spans[piece.span].bracket) return;
  batch.deliver(piece.span, piece.begin, piece.end, [this](size_t read) { completed_.push_back(read); });
  if (completed_.size() > before) changed_.notify_all();
}

void LoadStatus::complete(const Bracket& bracket) {
  const std::lock_guard lock(mutex_);
  for (const size_t read : bracket.reads) completed_.push_back(read);
  changed_.notify_all();
}

void LoadStatus::end(Result<Report> outcome) {
  const std::lock_guard lock(mutex_);
  outcome_ = std::move(outcome);
  ended_ = true;
  fence_->signal(outcome_.ok());
  changed_.notify_all();
}

Progress LoadStatus::progress() {
  const std::lock_guard lock(mutex_);
  progress_.reads_done = completed_.size();
  return progress_;
}

Next LoadStatus::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline_after(timeout), [this] { return ended_ || named_ < completed_.size(); });
  if (named_ < completed_.size()) return {Next::Kind::Ready, completed_[named_++]};
  return {ended_ ? Next::Kind::End : Next::Kind::Timeout};
}

}  // namespace weightlift::detail
