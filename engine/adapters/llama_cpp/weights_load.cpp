#include "weights_load.h"

#include "common/failure.h"

namespace weightlift::adapters {

void WeightsLoad::start(const std::vector<Read>& reads, const Options& options) {
  if (reads.empty()) return;
  engine_ = detail::or_throw(Engine::create(options));
  load_ = detail::or_throw(engine_->submit(reads));
}

void WeightsLoad::wait() {
  wait_unless_cancelled();
  check();
}

void WeightsLoad::watch(llama_model_params& params, bool holds_back) {
  if (!load_ && callback_ == nullptr) return;
  holds_back_ = holds_back;
  params.progress_callback_user_data = this;
  params.progress_callback = [](float progress, void* self) {
    WeightsLoad& weights = *static_cast<WeightsLoad*>(self);
    if (weights.holds_back_ && !weights.wait_unless_cancelled()) return false;
    return !weights.has_failed() && weights.tell_caller(progress);
  };
}

void WeightsLoad::check() const {
  if (cancelled_) throw detail::Failure({ErrorCode::Cancelled, "the progress callback cancelled the load"});
  if (load_ && has_failed()) detail::or_throw(load_->wait());
}

Report WeightsLoad::finish() {
  if (!load_) return {};
  load_->cancel();
  Result<Report> report = load_->wait();
  return report ? std::move(*report) : Report();
}

bool WeightsLoad::tell_caller(float progress) {
  cancelled_ = cancelled_ || (callback_ != nullptr && !callback_(progress, user_data_));
  return !cancelled_;
}

// The caller is told 0 meanwhile, since llama.cpp's own progress starts there.
bool WeightsLoad::wait_unless_cancelled() {
  while (load_ && !load_->wait_for(std::chrono::milliseconds(50))) {
    if (!tell_caller(0)) return false;
  }
  return true;
}

}  // namespace weightlift::adapters
