#include <atomic>
#include <optional>

#include <weightlift/checkpoint.h>

#include "checkpoint/part.h"
#include "checkpoint/refusal.h"

namespace weightlift {

using detail::or_throw;
using detail::result_of;

struct detail::checkpoint::LoadState {
  std::vector<Tensor> tensors;  // One for each read.
  std::atomic<size_t> handed_over = 0;
  std::optional<Load> load;  // Set before there is a handle.
};

TensorLoad::TensorLoad(std::unique_ptr<detail::checkpoint::LoadState> state) noexcept
    : state_(std::move(state)) {}
TensorLoad::TensorLoad(TensorLoad&&) noexcept = default;
TensorLoad& TensorLoad::operator=(TensorLoad&&) noexcept = default;
TensorLoad::~TensorLoad() = default;

Result<NextTensor> TensorLoad::next(std::chrono::milliseconds timeout) noexcept {
  const Next found = state_->load->next(timeout);
  if (found.kind == Next::Kind::Timeout) return NextTensor{Next::Kind::Timeout, {}};
  if (found.kind == Next::Kind::Ready) {
    ++state_->handed_over;
    return NextTensor{Next::Kind::Ready, std::move(state_->tensors[found.index])};
  }
  if (const Result<Report> outcome = wait(); !outcome) return outcome.error();
  return NextTensor();
}

Result<Report> TensorLoad::wait() const noexcept { return state_->load->wait(); }

Progress TensorLoad::progress() const noexcept {
  Progress progress = state_->load->progress();
  progress.reads_done = state_->handed_over.load();
  return progress;
}

void TensorLoad::cancel() noexcept { state_->load->cancel(); }

Fence TensorLoad::fence() const noexcept { return state_->load->fence(); }

Result<TensorLayout> Checkpoint::lay_out(const std::vector<TensorRequest>& requests,
                                         uint64_t alignment) const noexcept {
  return result_of([&] {
    return detail::lay_out_parts(detail::checkpoint::parts_of(*this, requests, {.alignment = alignment}));
  });
}

Result<TensorLoad> Checkpoint::submit(Engine& engine, const std::vector<TensorRequest>& requests,
                                      const TensorOptions& options) const noexcept {
  return result_of([&] {
    std::vector<detail::checkpoint::Part> parts = detail::checkpoint::parts_of(*this, requests, options);
    std::vector<Buffer> buffers = detail::place_parts(parts, options.mapped);

    auto state = std::make_unique<detail::checkpoint::LoadState>();
    state->tensors.reserve(parts.size());
    std::vector<Read> reads;
    reads.reserve(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::optional<Destination>& given = requests[i].destination;
      reads.push_back(parts[i].read_into(given ? *given : parts[i].within(buffers[i])));
      state->tensors.push_back({i, parts[i].tensor->name, parts[i].tensor->dtype, std::move(parts[i].shape),
                                std::move(buffers[i])});
    }
    state->load = or_throw(engine.submit(reads, options.load));

    return TensorLoad(std::move(state));
  });
}

Result<LoadedTensors> Checkpoint::load(Engine& engine, const std::vector<TensorRequest>& requests,
                                       const TensorOptions& options) const noexcept {
  Result<TensorLoad> started = submit(engine, requests, options);
  if (!started) return started.error();
  Result<Report> report = started->wait();
  if (!report) return report.error();
  return LoadedTensors{std::move(started->state_->tensors), std::move(*report)};
}

}  // namespace weightlift
