#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <weightlift/tensor.h>

namespace weightlift::python {

// The bytes of a tensor that a call asks for: runs from `offset` within it, which are repeated by `steps`.
struct Cut {
  uint64_t bytes() const;
  bool operator==(const Cut& other) const;

  uint64_t offset = 0;
  uint64_t run_bytes = 0;
  std::vector<Repeat> steps{};
};

// Guesses which tensors a caller who takes them one by one will want next, and which cut of each. It does no
// I/O. A tensor is its place in the list that it was made with, which must outlive it.
//
// What it has guessed and the caller hasn't taken stays within a window. That grows by twice what each call
// takes, so wrong guesses never cost more than a small multiple of what the caller does want.
class Forecast {
 public:
  // A drive could deliver about this much in the time that it takes to answer one read. No more is small.
  static constexpr uint64_t kWorthOfACall = 256 << 10;

  struct Guess {
    size_t tensor;
    Cut cut;
  };

  struct Call {
    size_t tensor;
    bool is_repeat;
    uint64_t guessed_bytes;  // What had been guessed of that tensor.
  };

  // It guesses no cut of more than `largest` bytes.
  Forecast(std::span<const TensorInfo> tensors, uint64_t largest);

  // For every call.
  Call take(size_t tensor);
  // Then also this, if the bytes have to come from storage. `was_guessed` tells whether this very cut was.
  void learn(const Call& call, const Cut& cut, bool was_guessed);

  // Tensors to read now, as one load, so that no more than `most_bytes` wait for the caller. Ask until there
  // are none.
  std::vector<Guess> next_group(uint64_t most_bytes);
  uint64_t bytes_ahead() const { return charged_; }
  // Whether next_group() could have any yet.
  bool has_begun() const { return calls_ >= (is_in_order() ? 2 : 4); }

  // Whether the caller goes on in order, away from guesses that fill the window. Drop them, and forget().
  bool has_lost_the_caller() const;
  void forget();

  // Whether the caller has long jumped about in more small tensors than `most_bytes` can hold.
  bool is_outrun(uint64_t most_bytes) const;

 private:
  // An order in which callers go through tensors.
  struct Order {
    std::vector<uint32_t> tensors;
    std::vector<uint32_t> places;  // By tensor.
    double fit = 0;                // How well it has foretold the latest calls.
    double heading = 0;            // Below 0 if they have mostly gone backwards.
  };

  void study();
  const Order& best_order() const;
  bool is_in_order() const;
  std::optional<Cut> guess_cut(size_t tensor) const;

  std::span<const TensorInfo> tensors_;
  uint64_t largest_;
  std::vector<bool> is_taken_;
  std::vector<uint64_t> charges_;  // For each tensor that is guessed and not yet taken; otherwise 0.
  uint64_t charged_ = 0;
  uint64_t window_ = 0;
  size_t last_taken_ = SIZE_MAX;
  uint32_t repeats_ = 0;  // Calls in a row for tensors that were taken before.
  uint32_t misses_ = 0;   // Calls in a row for tensors that could have been guessed.
  uint64_t calls_ = 0;
  std::optional<Guess> last_;  // The latest that was learned.

  // These are empty until there are two calls to learn from.
  std::array<Order, 3> orders_;
  uint64_t small_bytes_ = 0;  // In all the small tensors.
  // Tensors are of one kind if they have one shape and dtype, and their names differ only in digits. A caller
  // cuts each layer as it did the one before.
  std::vector<uint32_t> kinds_;
  std::vector<std::optional<Cut>> cuts_by_kind_;
  bool takes_only_whole_ = true;
};

}  // namespace weightlift::python
