// A panel of bars for each view and cache state. Each state has its own scale, shared by the views.

#include "chart.h"

#include <algorithm>

#include <fmt/format.h>

#include "modes/modes.h"

namespace weightlift::bench {
namespace {

constexpr double kLeft = 120;
constexpr double kPanelWidth = 270;
constexpr double kBarsWidth = 205;
constexpr double kRowHeight = 20;

std::string text(double x, double y, const char* style, std::string_view words) {
  std::string escaped;
  for (const char letter : words) {
    escaped += letter == '&'   ? "&amp;"
               : letter == '<' ? "&lt;"
               : letter == '>' ? "&gt;"
                               : std::string(1, letter);
  }
  return fmt::format("<text x='{:.0f}' y='{:.0f}' class='{}'>{}</text>\n", x, y, style, escaped);
}

std::string line(double x1, double y1, double x2, double y2, const char* style) {
  return fmt::format("<line x1='{:.1f}' y1='{:.0f}' x2='{:.1f}' y2='{:.0f}' class='{}'/>\n", x1, y1, x2, y2,
                     style);
}

// The speed at a panel's right edge. A mapping that copies nothing may run off it, or the rest would vanish.
double full_scale(const Comparison& comparison, CacheState state) {
  double most = comparison.limit ? comparison.limit->speed.median : 0;
  for (const Comparison::Row& row : comparison.rows) {
    if (row.state == state && (state != CacheState::Warm || mode_named(row.mode).copies))
      most = std::max(most, row.speed.high);
  }
  return most;
}

std::string bar(const Comparison::Row& row, const Mode& mode, double x, double y, double scale) {
  const auto at = [&](double speed) { return x + kBarsWidth * std::min(speed / scale, 1.0); };
  const char* style = mode.name == "auto" ? "auto" : mode.queue ? "ours" : "baseline";
  const bool runs_off = row.speed.median > scale;
  return fmt::format("<rect x='{:.0f}' y='{:.0f}' width='{:.1f}' height='14' class='{}'/>\n", x, y + 3,
                     at(row.speed.median) - x, style) +
         line(at(row.speed.low), y + 10, at(row.speed.high), y + 10, "spread") +
         text(at(row.speed.high) + 5, y + 14, "value",
              runs_off ? fmt::format("» {:.0f}", row.speed.median)
                       : fmt::format("{:.{}f}", row.speed.median, scale < 2 ? 2 : 1));
}

// Draws one view from `y` down, and moves `y` below it.
std::string draw_view(const Comparison& comparison, View view, double& y) {
  std::vector<const Mode*> modes;
  for (const Mode& mode : all_modes()) {
    if (view == View::Fresh || mode.copies) modes.push_back(&mode);
  }
  const double top = y + 28;
  const auto row_y = [&](size_t index) { return top + kRowHeight * static_cast<double>(index); };
  std::string svg = text(16, y, "view", title_of(view));
  for (size_t i = 0; i < modes.size(); ++i) svg += text(kLeft - 8, row_y(i) + 14, "mode", modes[i]->name);

  for (const CacheState state : {CacheState::Cold, CacheState::Half, CacheState::Warm}) {
    const double x = kLeft + kPanelWidth * static_cast<int>(state);
    const double scale = full_scale(comparison, state);
    svg += text(x, top - 6, "state", title_of(state)) + line(x, top, x, row_y(modes.size()), "axis");
    if (comparison.limit) {
      const double limit = x + kBarsWidth * comparison.limit->speed.median / scale;
      svg += line(limit, top, limit, row_y(modes.size()), "limit");
    }
    for (size_t i = 0; i < modes.size(); ++i) {
      const Comparison::Row* row = comparison.find(view, state, modes[i]->name);
      svg += row != nullptr ? bar(*row, *modes[i], x, row_y(i), scale)
                            : text(x + 5, row_y(i) + 14, "note", "not measured");
    }
  }
  y = row_y(modes.size()) + 30;
  return svg;
}

}  // namespace

std::string draw_chart(const Comparison& comparison, const std::string& title) {
  std::string caption = fmt::format(
      "GB/s, longer is better. Medians of {} rounds, with quartiles. Each column has its own scale.",
      comparison.rounds);
  if (comparison.limit) {
    caption += fmt::format(" Dashed: the drive's limit, {:.1f} ({}).", comparison.limit->speed.median,
                           comparison.limit->tool);
  }
  std::string body = text(16, 28, "title", title) + text(16, 47, "note", caption);
  double y = 80;
  for (const View view : kViews) body += draw_view(comparison, view, y);
  return fmt::format(
      R"(<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}'>
<style>
text {{ font: 12px sans-serif; fill: #222 }}
.title {{ font-size: 16px; font-weight: bold }} .view {{ font-size: 14px; font-weight: bold }}
.state {{ font-weight: bold; fill: #555 }} .mode {{ text-anchor: end }} .note {{ fill: #666 }}
.baseline {{ fill: #b4b9c0 }} .ours {{ fill: #93bbe3 }} .auto {{ fill: #2272c3 }}
.value {{ stroke: #fff; stroke-width: 4; paint-order: stroke }}
.axis {{ stroke: #888 }} .spread {{ stroke: #222 }} .limit {{ stroke: #e08a3c; stroke-dasharray: 3 3 }}
</style>
<rect width='100%' height='100%' fill='#fff'/>
{2}</svg>
)",
      kLeft + 3 * kPanelWidth, y - 16, body);
}

}  // namespace weightlift::bench
