#include "filling.h"

#include "common/failure.h"

namespace weightlift::adapters {

void Filling::start(const std::vector<Read>& reads, const Options& options) {
  if (reads.empty()) return;
  engine_ = detail::or_throw(Engine::create(options));
  load_ = detail::or_throw(engine_->submit(reads));
}

void Filling::wait() {
  wait_unless_cancelled();
  check();
}

void Filling::watch(llama_model_params& params, bool holds_back) {
  if (!load_ && callback_ == nullptr) return;
  holds_back_ = holds_back;
  params.progress_callback_user_data = this;
  params.progress_callback = [](float progress, void* self) {
    Filling& filling = *static_cast<Filling*>(self);
    if (filling.holds_back_ && !filling.wait_unless_cancelled()) return false;
    return !filling.has_failed() && filling.tell_caller(progress);
  };
}

void Filling::check() const {
  if (cancelled_) throw detail::Failure({ErrorCode::Cancelled, "the progress callback cancelled the load"});
  if (load_ && has_failed()) detail::or_throw(load_->wait());
}

Report Filling::finish() {
  if (!load_) return {};
  load_->cancel();
  Result<Report> report = load_->wait();
  return report ? std::move(*report) : Report();
}

bool Filling::tell_caller(float progress) {
  cancelled_ = cancelled_ || (callback_ != nullptr && !callback_(progress, user_data_));
  return !cancelled_;
}

// The caller is told 0 meanwhile, since llama.cpp's own progress starts there.
bool Filling::wait_unless_cancelled() {
  while (load_ && !load_->wait_for(std::chrono::milliseconds(50))) {
    if (!tell_caller(0)) return false;
  }
  return true;
}

}  // namespace weightlift::adapters
