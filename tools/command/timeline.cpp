#include "timeline.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "common/failure.h"
#include "text.h"

namespace weightlift::command {

void Timeline::record(const Span& span) noexcept {
  if (!recorded_) return;
  recorded_ = detail::without_throwing([&]() -> Result<void> {
    spans_.push_back(span);
    if (span.file != nullptr) spans_.back().file = files_.emplace(span.file).first->c_str();
    return {};
  });
}

// A viewer can't draw spans that overlap on one track. So each kind of work is a process in the trace, with
// as many threads as it had spans under way at once.
Result<void> Timeline::write_to(Output& output) {
  if (!recorded_) return recorded_;
  constexpr std::array<const char*, 4> kNames{"storage", "fault", "copy", "sink"};
  const auto microseconds = [](auto time) { return std::chrono::duration<double, std::micro>(time).count(); };

  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (size_t work = 0; work < kNames.size(); ++work) {
    const nlohmann::json name{
        {"ph", "M"}, {"name", "process_name"}, {"pid", work + 1}, {"args", {{"name", kNames[work]}}}};
    text += (work == 0 ? "\n" : ",\n") + name.dump();
  }
  std::sort(spans_.begin(), spans_.end(), [](const Span& a, const Span& b) { return a.begin < b.begin; });
  std::array<std::vector<std::chrono::steady_clock::time_point>, kNames.size()> tracks_busy_until;
  for (const Span& span : spans_) {
    const auto work = static_cast<size_t>(span.work);
    auto& tracks = tracks_busy_until.at(work);
    auto track = std::find_if(tracks.begin(), tracks.end(), [&](auto end) { return end < span.begin; });
    if (track == tracks.end()) track = tracks.emplace(track);
    *track = span.end;
    nlohmann::json event{{"ph", "X"},
                         {"name", kNames[work]},
                         {"pid", work + 1},
                         {"tid", static_cast<size_t>(track - tracks.begin() + 1) * kNames.size() + work + 1},
                         {"ts", microseconds(span.begin - start_)},
                         {"dur", microseconds(span.end - span.begin)}};
    if (span.file != nullptr)
      event["args"] = {{"file", printable(span.file)}, {"offset", span.offset}, {"bytes", span.bytes}};
    text += ",\n" + event.dump();
  }
  text += "\n]}\n";
  return output.write(std::as_bytes(std::span(text)));
}

}  // namespace weightlift::command
