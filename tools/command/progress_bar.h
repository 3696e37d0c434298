#pragma once

#include <cstdint>
#include <string_view>

namespace weightlift::command {

// One line on stderr, drawn only on a terminal and erased at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `label` is the program's own ASCII text.
  void draw(uint64_t done, uint64_t total, std::string_view label) const;

 private:
  bool visible_;
};

}  // namespace weightlift::command
