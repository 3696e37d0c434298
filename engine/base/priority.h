#pragma once

#include <array>
#include <cstddef>

#include <weightlift/options.h>

namespace weightlift::detail {

// One T for each priority. Iteration starts with the highest.
template <typename T>
class ByPriority {
 public:
  T& operator[](Priority priority) { return items_[index_of(priority)]; }
  const T& operator[](Priority priority) const { return items_[index_of(priority)]; }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  static size_t index_of(Priority priority) {
    return static_cast<size_t>(static_cast<int>(Priority::High) - static_cast<int>(priority));
  }

  std::array<T, 3> items_{};
};

}  // namespace weightlift::detail
