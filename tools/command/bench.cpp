#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>

#include "bench_text.h"
#include "chart.h"
#include "check.h"
#include "commands.h"
#include "common/memory_room.h"
#include "comparison.h"
#include "interrupt.h"
#include "output.h"
#include "profile_writer.h"
#include "progress_bar.h"
#include "size.h"
#include "source.h"
#include "temporary_file.h"
#include "text.h"

namespace weightlift::command {
namespace {

using bench::kLargestSample;
using bench::must;
using bench::Subject;

// A run holds the two shared buffers, a new one and the cached file, and the rest of the machine needs room
// too.
constexpr uint64_t kMemoryPerByte = 5;

std::unique_ptr<Output> open_output(const std::optional<std::string>& path, const struct stat& source) {
  if (!path) return nullptr;
  auto output = must(Output::open(*path, {&source, 1}));
  if (output->is_stdout())
    throw std::runtime_error("stdout has the results: give a file's name for the chart or the profile");
  return output;
}

void save(Output& output, const std::string& text) {
  if (auto written = output.write(std::as_bytes(std::span(text))); !written)
    throw std::runtime_error(written.error().message());
}

// `made` is the file that stands in for a folder.
uint64_t choose_length(const BenchArguments& arguments, const std::string& path,
                       const bench::TemporaryFile* made) {
  const uint64_t size = made != nullptr ? UINT64_MAX : must(File::open(path)).size();
  if (size == 0)
    throw std::runtime_error(
        fmt::format("'{}' is empty: give a file with bytes to measure, or a folder", path));
  const std::optional<uint64_t> free_memory = detail::memory_room();
  if (!free_memory) throw std::runtime_error("can't learn about memory from '/proc/meminfo'");
  const uint64_t room = *free_memory / kMemoryPerByte;
  if (!arguments.length) return std::min({bench::affordable_bytes(path), size, room});
  if (made == nullptr) must(must(File::open(path)).slice(0, *arguments.length));
  if (*arguments.length > room) {
    throw std::runtime_error(
        fmt::format("there is memory to measure {} at most: give a smaller --length", format_size(room)));
  }
  return *arguments.length;
}

void run(const BenchArguments& arguments) {
  if (is_descriptor(arguments.target))
    throw std::runtime_error("each mode opens the file itself: give its path, or a folder");
  struct stat status{};
  if (stat(arguments.target.c_str(), &status) != 0 || !S_ISDIR(status.st_mode))
    must(File::open(arguments.target));
  const auto plot = open_output(arguments.plot, status);
  const auto profile = open_output(arguments.save_profile, status);

  std::optional<bench::TemporaryFile> made;
  if (S_ISDIR(status.st_mode)) made.emplace(arguments.target, arguments.length ? 0 : kLargestSample);
  const std::string path = made ? made->path() : arguments.target;
  const uint64_t length = choose_length(arguments, path, made ? &*made : nullptr);
  if (made) made->grow_to(length);
  const Subject subject(path, length);

  std::optional<ProgressBar> bar(std::in_place);
  const auto on_progress = [&](double share, const std::string& doing) {
    if (interrupted()) throw std::runtime_error("cancelled");
    bar->draw(static_cast<uint64_t>(share * 1000), 1000, doing);
  };
  const bench::Comparison comparison = bench::compare(
      subject, arguments.rounds, /*may_leave_out_slow=*/!arguments.rounds && !arguments.length, on_progress);
  bar.reset();
  if (comparison.rows.empty())
    throw std::runtime_error("nothing could be measured. " + comparison.notes.back());

  const std::string name = printable(arguments.target);
  std::fputs(
      (arguments.json ? comparison_as_json(comparison, name) : comparison_as_table(comparison, name)).c_str(),
      stdout);
  std::fflush(stdout);
  if (plot)
    save(*plot, bench::draw_chart(comparison, fmt::format("Loading {} of {}", format_size(length), name)));
  bar.emplace();
  if (profile) save(*profile, bench::make_profile(subject, comparison, on_progress));
}

}  // namespace

Result<void> run_bench(const BenchArguments& arguments) {
  try {
    run(arguments);
    return {};
  } catch (const std::runtime_error& error) {
    return Error(ErrorCode::Io, error.what());
  }
}

}  // namespace weightlift::command
