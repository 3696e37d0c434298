#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>

#include <weightlift/checkpoint.h>

#include "checkpoint/part.h"
#include "checkpoint/refusal.h"
#include "common/reports.h"

namespace weightlift {

using detail::result_of;

// Requests are loaded in groups, so that small ones share their reads.
struct detail::checkpoint::StreamState {
  struct Group {
    uint64_t room;
    std::optional<TensorLoad> load;  // Until it has ended.
    std::vector<Tensor> tensors{};
  };

  StreamState(const Checkpoint& from, Engine& on, std::vector<TensorRequest> wanted, uint64_t bytes,
              TensorOptions how)
      : source(from), engine(&on), requests(std::move(wanted)), budget(bytes), options(std::move(how)) {}

  // `on_demand` lets a tensor that is over the budget start.
  void read_ahead(bool on_demand) {
    constexpr uint64_t kLargestGroup = 16 << 20;
    while (started < requests.size()) {
      size_t end = started + 1;
      uint64_t room = rooms[started];
      while (end < requests.size() && room + rooms[end] <= std::min(budget / 4, kLargestGroup))
        room += rooms[end++];
      if (held + room > budget && !(on_demand && groups.empty())) return;

      // Loads that run together take turns, so the first group would end no sooner than the last. So each
      // waits for the one before last: two at a time keep the drive busy.
      TensorOptions in_turn = options;
      if (groups.size() >= 2 && groups.end()[-2].load)
        in_turn.load.wait_for.push_back(groups.end()[-2].load->fence());
      const std::vector<TensorRequest> group(requests.data() + started, requests.data() + end);
      groups.push_back(
          {room, or_throw(source.submit(*engine, group, in_turn)), std::vector<Tensor>(group.size())});
      held += room;
      started = end;
    }
  }

  void collect(Group& group) {
    const Report loaded = or_throw(group.load->wait());
    for (size_t left = group.tensors.size(); left > 0; --left) {
      Tensor tensor = or_throw(group.load->next()).tensor;
      // next() pops from the back.
      group.tensors[group.tensors.size() - 1 - tensor.request] = std::move(tensor);
    }
    group.load.reset();
    add_work(report, loaded);
    add_ways(report, loaded);
    report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  }

  NextTensor next(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex);
    if (cancelled) refuse(ErrorCode::Cancelled, "the stream was cancelled");
    if (groups.empty()) read_ahead(/*on_demand=*/true);
    if (groups.empty()) return {};
    Group& group = groups.front();
    if (group.load) {
      lock.unlock();
      if (group.load->fence().wait(timeout) == FenceState::Active) return {Next::Kind::Timeout, {}};
      lock.lock();
      if (cancelled) refuse(ErrorCode::Cancelled, "the stream was cancelled");
      collect(group);
    }

    Tensor tensor = std::move(group.tensors.back());
    tensor.request = handed_over++;
    group.tensors.pop_back();
    if (group.tensors.empty()) {
      held -= group.room;
      groups.pop_front();
    }
    try_to_read_ahead();
    return {Next::Kind::Ready, std::move(tensor)};
  }

  // What fails here is tried again when its turn comes, and no earlier tensor is lost to it.
  void try_to_read_ahead() {
    static_cast<void>(result_of([this] {
      read_ahead(/*on_demand=*/false);
      return true;
    }));
  }

  Checkpoint source;
  Engine* engine;
  std::vector<TensorRequest> requests;
  uint64_t budget;
  TensorOptions options;
  std::vector<uint64_t> rooms{};  // Each request's bytes in the budget.
  std::mutex mutex;               // For changing the next two, and for cancel().
  bool cancelled = false;
  std::deque<Group> groups;
  uint64_t held = 0;
  size_t started = 0;
  size_t handed_over = 0;
  std::optional<Error> failure{};
  Report report{};
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

TensorStream::TensorStream(std::unique_ptr<detail::checkpoint::StreamState> state) noexcept
    : state_(std::move(state)) {}
TensorStream::TensorStream(TensorStream&&) noexcept = default;
TensorStream& TensorStream::operator=(TensorStream&&) noexcept = default;
TensorStream::~TensorStream() = default;

Result<NextTensor> TensorStream::next(std::chrono::milliseconds timeout) noexcept {
  if (state_->failure) return *state_->failure;
  Result<NextTensor> found = result_of([&] { return state_->next(timeout); });
  if (!found) {
    state_->failure = found.error();
    cancel();
  }
  return found;
}

void TensorStream::cancel() noexcept {
  const std::lock_guard lock(state_->mutex);
  state_->cancelled = true;
  for (detail::checkpoint::StreamState::Group& group : state_->groups) {
    if (group.load) group.load->cancel();
  }
}

Result<Report> TensorStream::report() const noexcept {
  return result_of([&] { return state_->report; });
}

Result<TensorStream> Checkpoint::stream(Engine& engine, const std::vector<TensorRequest>& requests,
                                        uint64_t budget_bytes, const TensorOptions& options) const noexcept {
  return result_of([&] {
    auto state =
        std::make_unique<detail::checkpoint::StreamState>(*this, engine, requests, budget_bytes, options);
    for (const detail::checkpoint::Part& part : detail::checkpoint::parts_of(*this, requests, options))
      state->rooms.push_back(part.most_room());
    for (const TensorRequest& request : requests) {
      if (!request.destination) continue;
      detail::checkpoint::refuse(
          ErrorCode::InvalidArgument,
          "the request for {} has a destination, and a stream makes its own: use submit()",
          detail::checkpoint::quote(request.name));
    }
    state->try_to_read_ahead();
    return TensorStream(std::move(state));
  });
}

}  // namespace weightlift
