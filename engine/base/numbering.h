#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace weightlift::detail {

// Gives each distinct key the next number, from 0. It is quickest for a key that repeats the last one.
class Numbering {
 public:
  size_t number(uint64_t key) {
    if (numbers_.empty() || key != last_)
      last_number_ = numbers_.try_emplace(key, numbers_.size()).first->second;
    last_ = key;
    return last_number_;
  }

 private:
  std::unordered_map<uint64_t, size_t> numbers_;
  uint64_t last_ = 0;
  size_t last_number_ = 0;
};

}  // namespace weightlift::detail
