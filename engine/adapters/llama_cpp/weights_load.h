#pragma once

#include <llama.h>

#include <optional>
#include <vector>

#include <weightlift/engine.h>

namespace weightlift::adapters {

// The load that brings a model's files to where llama.cpp will map them. It stands between llama.cpp and the
// caller's progress callback, which may cancel it. Its calls may throw a Failure.
class WeightsLoad {
 public:
  explicit WeightsLoad(const llama_model_params& params)
      : callback_(params.progress_callback), user_data_(params.progress_callback_user_data) {}
  WeightsLoad(const WeightsLoad&) = delete;
  WeightsLoad& operator=(const WeightsLoad&) = delete;
  ~WeightsLoad() = default;

  // Does nothing for no reads.
  void start(const std::vector<Read>& reads, const Options& options);

  // Returns once the load has ended.
  void wait();

  // Makes llama.cpp report its progress here. It does so before it touches any tensor, and then stops if the
  // load has failed, where it would otherwise meet SIGBUS. With `holds_back`, it first waits for the load.
  void watch(llama_model_params& params, bool holds_back);

  // Throws if the load has failed by now, or the caller's callback has cancelled.
  void check() const;

  // Stops what is left of the load, and gives the report if nothing was.
  Report finish();

 private:
  bool has_failed() const { return load_ && load_->fence().state() == FenceState::Error; }
  bool tell_caller(float progress);
  bool wait_unless_cancelled();

  llama_progress_callback callback_;
  void* user_data_;
  bool holds_back_ = false;
  bool cancelled_ = false;
  std::optional<Engine> engine_;
  std::optional<Load> load_;
};

}  // namespace weightlift::adapters
