#include "forecast.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace weightlift::python {
namespace {

// This bounds the number of guesses that wait, and so what it takes to keep track of them and to pass them.
constexpr uint64_t kSmallestCharge = 16 << 10;
constexpr size_t kLongestSearch = 1 << 15;
constexpr uint64_t kLargestGroup = 16 << 20;

}  // namespace

uint64_t Cut::bytes() const {
  uint64_t bytes = run_bytes;
  for (const Repeat& step : steps) bytes *= step.count;
  return bytes;
}

bool Cut::operator==(const Cut& other) const {
  const auto same = [](const Repeat& a, const Repeat& b) {
    return a.count == b.count && a.stride == b.stride;
  };
  return offset == other.offset && run_bytes == other.run_bytes &&
         std::ranges::equal(steps, other.steps, same);
}

Forecast::Forecast(std::span<const TensorInfo> tensors, uint64_t largest)
    : tensors_(tensors), largest_(largest), is_taken_(tensors.size()), charges_(tensors.size()) {}

Forecast::Call Forecast::take(size_t tensor) {
  if (std::exchange(last_taken_, tensor) != tensor) repeats_ = is_taken_[tensor] ? repeats_ + 1 : 0;
  if (repeats_ == 4) {  // The caller is going through the tensors again.
    is_taken_.assign(is_taken_.size(), false);
    repeats_ = 0;
  }
  const Call call{tensor, is_taken_[tensor], std::exchange(charges_[tensor], 0)};
  is_taken_[tensor] = true;
  charged_ -= call.guessed_bytes;
  return call;
}

void Forecast::learn(const Call& call, const Cut& cut, bool was_guessed) {
  if (call.is_repeat) return;
  const size_t tensor = call.tensor;
  window_ += 2 * std::max(cut.bytes(), kWorthOfACall);
  if (!was_guessed) window_ -= std::min(window_, 4 * call.guessed_bytes);
  if (cut.bytes() <= largest_) misses_ = was_guessed ? 0 : misses_ + 1;
  takes_only_whole_ &= cut.bytes() == tensors_[tensor].bytes;
  if (++calls_ == 2) study();
  if (last_) {
    for (Order& order : orders_) {
      const double step = static_cast<double>(order.places[tensor]) - order.places[last_->tensor];
      order.fit = 0.75 * order.fit + 1 / std::max(std::abs(step), 1.0);
      order.heading = 0.9 * order.heading + std::clamp(step, -8.0, 8.0);
    }
    cuts_by_kind_[kinds_[last_->tensor]] = last_->cut;
    cuts_by_kind_[kinds_[tensor]] = cut;
  }
  last_ = {tensor, cut};
}

// The orders are the file's, that of the names, and that of the names with their numbers taken as numbers.
void Forecast::study() {
  for (Order& order : orders_) {
    order.tensors.resize(tensors_.size());
    std::iota(order.tensors.begin(), order.tensors.end(), 0U);
  }
  std::ranges::sort(orders_[1].tensors,
                    [&](size_t a, size_t b) { return tensors_[a].name < tensors_[b].name; });
  std::ranges::sort(orders_[2].tensors, [&](size_t a, size_t b) {
    return strverscmp(tensors_[a].name.c_str(), tensors_[b].name.c_str()) < 0;
  });
  for (Order& order : orders_) {
    order.places.resize(tensors_.size());
    for (uint32_t place = 0; place < tensors_.size(); ++place) order.places[order.tensors[place]] = place;
  }

  std::map<std::tuple<std::string, std::string_view, std::vector<uint64_t>, uint64_t>, size_t> kinds;
  for (const TensorInfo& tensor : tensors_) {
    if (tensor.bytes <= kWorthOfACall) small_bytes_ += tensor.bytes;
    std::string name = tensor.name;
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    const auto found =
        kinds.try_emplace({std::move(name), tensor.dtype, tensor.shape, tensor.bytes}, kinds.size());
    kinds_.push_back(static_cast<uint32_t>(found.first->second));
  }
  cuts_by_kind_.resize(kinds.size());
}

const Forecast::Order& Forecast::best_order() const {
  return *std::ranges::max_element(orders_, {}, &Order::fit);
}

// Threads that share a list ask a few places out of order, and still pass this.
bool Forecast::is_in_order() const { return best_order().fit > 0.7; }

std::optional<Cut> Forecast::guess_cut(size_t tensor) const {
  return takes_only_whole_ ? Cut{.run_bytes = tensors_[tensor].bytes} : cuts_by_kind_[kinds_[tensor]];
}

std::vector<Forecast::Guess> Forecast::next_group(uint64_t most_bytes) {
  std::vector<Guess> group;
  window_ = std::min(window_, most_bytes);
  const uint64_t wanted = std::min(window_ / 4, kLargestGroup);
  if (!last_ || !has_begun() || charged_ + wanted > window_) return group;

  // A caller who jumps about is as likely to want any tensor, and neighbours are the cheapest to read.
  const bool in_order = is_in_order();
  const Order& order = in_order ? best_order() : orders_[0];
  const bool goes_back = in_order && order.heading < 0;
  const size_t here = order.places[last_->tensor];
  const size_t others = tensors_.size() - 1;
  const size_t farthest = std::min(goes_back ? here : in_order ? others - here : others, kLongestSearch);
  const uint64_t charged_before = charged_;
  for (size_t distance = 1; distance <= farthest && charged_ - charged_before < wanted; ++distance) {
    const size_t place = goes_back ? here - distance : here + distance;
    const size_t tensor = order.tensors[place <= others ? place : place - tensors_.size()];
    if (charges_[tensor] != 0 || is_taken_[tensor]) continue;
    std::optional<Cut> cut = guess_cut(tensor);
    if (!cut || cut->bytes() == 0 || cut->bytes() > std::min(largest_, most_bytes / 2)) continue;
    const uint64_t charge = std::max(cut->bytes(), kSmallestCharge);
    // The caller would wait for a small tensor until a large one of its group had come.
    if (charged_ + charge > window_ || (charge > wanted && !group.empty())) break;
    charged_ += charges_[tensor] = charge;
    group.push_back({tensor, std::move(*cut)});
  }
  return group;
}

bool Forecast::has_lost_the_caller() const { return misses_ >= 8 && is_in_order() && charged_ > window_ / 2; }

void Forecast::forget() {
  std::ranges::fill(charges_, 0);
  charged_ = window_ = misses_ = 0;
}

bool Forecast::is_outrun(uint64_t most_bytes) const {
  return calls_ >= 64 && !is_in_order() && small_bytes_ > most_bytes;
}

}  // namespace weightlift::python
