#include "bench_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "size.h"
#include "text.h"

namespace weightlift::command {

using bench::Comparison;
using Json = nlohmann::ordered_json;

namespace {

std::string spread(const Comparison::Speed& speed) {
  return fmt::format("{:.2f}-{:.2f}", speed.low, speed.high);
}

void add_speed(Json& json, const Comparison::Speed& speed) {
  json["gb_per_second"] = speed.median;
  json["gb_per_second_low"] = speed.low;
  json["gb_per_second_high"] = speed.high;
}

}  // namespace

std::string comparison_as_table(const Comparison& comparison, const std::string& name) {
  std::string text =
      fmt::format("Loading {} of {}: medians of {} interleaved round{}\n", format_size(comparison.bytes),
                  name, comparison.rounds, comparison.rounds == 1 ? "" : "s");
  if (const auto& limit = comparison.limit) {
    text += fmt::format("The drive's limit: {:.2f} GB/s ({}), by {} at a depth of {} MiB\n",
                        limit->speed.median, spread(limit->speed),
                        limit->tool == "fio" ? "fio" : "a direct read that discards", limit->depth);
  }
  const auto add_line = [&](const auto&... cells) {
    text += fmt::format("  {:<16}{:>8}{:>15}{:>10}{:>10}{:>13}{:>13}\n", cells...);
  };
  const Comparison::Row* previous = nullptr;
  for (const Comparison::Row& row : comparison.rows) {
    const bool new_view = previous == nullptr || previous->view != row.view;
    if (new_view) text += fmt::format("\n{}\n", title_of(row.view));
    if (new_view || previous->state != row.state) {
      text += "\n";
      add_line(fmt::format("[{}]", title_of(row.state)), "GB/s", "quartiles", "of limit", "CPU s/GB",
               "peak memory", "left cached");
    }
    add_line(row.mode, fmt::format("{:.2f}", row.speed.median), spread(row.speed),
             row.share_of_limit ? fmt::format("{:.0f}%", 100 * *row.share_of_limit) : "-",
             fmt::format("{:.3f}", row.cpu_seconds_per_gb), format_size(row.peak_bytes),
             fmt::format("{:.0f}%", 100 * row.cached_share));
    previous = &row;
  }
  text +=
      "\nMost of the difference between the first two views is the cost of new memory, not of I/O.\n"
      "mmap-touch and mapping copy nothing: their bytes stay in the page cache.\n";
  for (const std::string& note : comparison.notes) text += fmt::format("Note: {}\n", printable(note));
  return text;
}

std::string comparison_as_json(const Comparison& comparison, const std::string& name) {
  Json json{{"source", name},   {"bytes", comparison.bytes}, {"rounds", comparison.rounds},
            {"limit", nullptr}, {"results", Json::array()},  {"notes", Json::array()}};
  if (const auto& limit = comparison.limit) {
    json["limit"] = {{"tool", limit->tool}, {"depth", limit->depth}};
    add_speed(json["limit"], limit->speed);
  }
  for (const Comparison::Row& row : comparison.rows) {
    Json result{{"view", name_of(row.view)}, {"state", name_of(row.state)}, {"mode", row.mode}};
    add_speed(result, row.speed);
    result["share_of_limit"] = row.share_of_limit ? Json(*row.share_of_limit) : Json(nullptr);
    result["cpu_seconds_per_gb"] = row.cpu_seconds_per_gb;
    result["peak_bytes"] = row.peak_bytes;
    result["cached_share"] = row.cached_share;
    json["results"].push_back(result);
  }
  for (const std::string& note : comparison.notes) json["notes"].push_back(printable(note));
  return json.dump(2) + "\n";
}

}  // namespace weightlift::command
