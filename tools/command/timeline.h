#pragma once

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include <weightlift/tracer.h>

#include "output.h"

namespace weightlift::command {

// Keeps a load's spans, and writes them in the JSON trace format that Perfetto and Chrome open.
class Timeline final : public Tracer {
 public:
  explicit Timeline(std::chrono::steady_clock::time_point start) : start_(start) {}

  void record(const Span& span) noexcept override;

  // Once the load has ended.
  Result<void> write_to(Output& output);

 private:
  std::chrono::steady_clock::time_point start_;
  std::vector<Span> spans_;
  std::set<std::string, std::less<>> files_;  // What the spans' names point to.
  Result<void> recorded_;
};

}  // namespace weightlift::command
