#include "progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

#include <fmt/format.h>

#include "interrupt.h"
#include "size.h"

namespace weightlift::command {
namespace {

bool stderr_can_redraw() {
  const char* terminal = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets variables.
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : visible_(stderr_can_redraw()) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::draw(uint64_t done, uint64_t total, std::string_view label) const {
  if (!visible_) return;
  const size_t columns = terminal_columns();
  const double share = total == 0 ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const size_t width = std::min<size_t>(30, columns / 3);
  const std::string filled(static_cast<size_t>(share * static_cast<double>(width)), '#');
  const std::string line =
      fmt::format("[{:<{}}] {:3}%  {}", filled, width, static_cast<int>(share * 100), label);
  // A line that wraps can't be drawn over.
  std::fputs(fmt::format("\r{}\x1b[K", line.substr(0, columns - 1)).c_str(), stderr);
}

Result<Report> watch(Load& load) {
  const ProgressBar bar;
  do {
    if (interrupted()) load.cancel();
    const Progress progress = load.progress();
    bar.draw(progress.bytes_done, progress.bytes_total,
             interrupted() ? "cancelling"
                           : fmt::format("{} of {}", format_size(progress.bytes_done),
                                         format_size(progress.bytes_total)));
  } while (!load.wait_for(std::chrono::milliseconds(50)));
  return load.wait();
}

}  // namespace weightlift::command
