#pragma once

#include <cstdint>
#include <string_view>

#include <weightlift/load.h>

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

// Shows a bar until the load has ended, and cancels the load on an interrupt.
Result<Report> watch(Load& load);

}  // namespace weightlift::command
