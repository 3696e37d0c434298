#include "report_text.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "size.h"
#include "text.h"

namespace weightlift::command {
namespace {

using Json = nlohmann::ordered_json;

struct TimeSpent {
  const char* key;
  const char* words;
  double Report::* seconds;
};

constexpr std::array<TimeSpent, 5> kTimes{{{"storage", "the storage", &Report::storage_seconds},
                                           {"fault", "page faults", &Report::fault_seconds},
                                           {"copy", "copying", &Report::copy_seconds},
                                           {"sink", "the sink or the digest", &Report::sink_seconds},
                                           {"wait", "waiting", &Report::wait_seconds}}};

const TimeSpent& bottleneck_of(const Report& report) {
  return *std::max_element(kTimes.begin(), kTimes.end(), [&](const TimeSpent& a, const TimeSpent& b) {
    return report.*a.seconds < report.*b.seconds;
  });
}

Json text_or_null(const std::string& text) { return text.empty() ? Json(nullptr) : Json(printable(text)); }

}  // namespace

std::string report_as_json(const Report& report, double seconds) {
  Json json{{"bytes", report.bytes},
            {"seconds", seconds},
            {"queue", report.queue == Queue::Uring ? "uring" : "pool"},
            {"bytes_in_place", report.bytes_in_place},
            {"bytes_staged", report.bytes_staged},
            {"bytes_buffered", report.bytes_buffered},
            {"bytes_mapped", report.bytes_mapped},
            {"bytes_read", report.bytes_read},
            {"fallbacks", Json::array()},
            {"storage", text_or_null(report.storage)},
            {"way", report.way == Way::Deep ? "deep" : "streams"},
            {"why_way", text_or_null(report.why_way)},
            {"why_staged", text_or_null(report.why_staged)},
            {"requests", report.requests},
            {"largest_request_bytes", report.largest_request_bytes},
            {"huge_pages", report.huge_pages ? Json(*report.huge_pages) : Json(nullptr)}};
  for (const std::string& fallback : report.fallbacks) json["fallbacks"].push_back(printable(fallback));
  for (const TimeSpent& time : kTimes) json[fmt::format("{}_seconds", time.key)] = report.*time.seconds;
  json["bottleneck"] = bottleneck_of(report).key;
  return json.dump(2) + "\n";
}

std::string report_as_text(const Report& report, bool verified) {
  std::string text;
  const auto add_route = [&](const char* route, uint64_t bytes, const std::string& meaning) {
    if (bytes > 0) text += fmt::format("  {:<9}{:>9}  {}\n", route, format_size(bytes), meaning);
  };
  add_route("in place", report.bytes_in_place, "O_DIRECT, with no copy");
  add_route("staged", report.bytes_staged, "O_DIRECT, then one copy, because " + report.why_staged);
  add_route("buffered", report.bytes_buffered, "through the page cache");
  add_route("mapped", report.bytes_mapped,
            report.requests > 0 ? "in the page cache, with no copy"
                                : "in the page cache already, with no read and no copy");
  if (report.requests > 0) {
    text +=
        fmt::format("Read {} {}, because {}: {} of {} on average.\n", printable(report.storage),
                    report.way == Way::Deep ? "deep" : "in streams", report.why_way,
                    counted(report.requests, "request"), format_size(report.bytes_read / report.requests));
    const TimeSpent& bottleneck = bottleneck_of(report);
    text += fmt::format(
        "Bottleneck: {}, for {:.0f}% of the load{}.\n", bottleneck.words,
        100 * report.*bottleneck.seconds / report.seconds,
        report.huge_pages == false ? "; the memory has no huge pages (see weightlift probe)" : "");
  }
  if (verified) text += "The SHA-256 matches.\n";
  for (const std::string& fallback : report.fallbacks)
    text += fmt::format("Fallback: {}\n", printable(fallback));
  return text;
}

}  // namespace weightlift::command
