#include <chrono>
#include <cstdio>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <weightlift/engine.h>
#include <weightlift/profile.h>
#include <weightlift/sha256.h>

#include "commands.h"
#include "interrupt.h"
#include "output.h"
#include "progress_bar.h"
#include "selection.h"
#include "size.h"
#include "source.h"
#include "target.h"
#include "text.h"
#include "warnings.h"

namespace weightlift::command {
namespace {

using Clock = std::chrono::steady_clock;

// Flags come before the profile.
Result<std::pair<Options, LoadOptions>> choose_settings(const LoadArguments& arguments) {
  Options options{.queue = arguments.queue};
  Cache cache = Cache::Auto;
  if (arguments.profile) {
    const Result<File> file = File::open(*arguments.profile);
    if (!file) return file.error();
    const Result<Profile> profile = Profile::read(*file);
    if (!profile) return profile.error();
    options = profile->best_options(arguments.queue);
    // A descriptor may have only O_DIRECT to offer, and a profile must not make a load fail.
    if (!is_descriptor(arguments.source)) cache = profile->best_cache(arguments.queue);
  }
  return std::pair(options, LoadOptions{.cache = arguments.cache.value_or(cache)});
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

std::string as_json(const Report& report, double seconds) {
  nlohmann::ordered_json json{{"bytes", report.bytes},
                              {"seconds", seconds},
                              {"queue", report.queue == Queue::Uring ? "uring" : "pool"},
                              {"bytes_in_place", report.bytes_in_place},
                              {"bytes_staged", report.bytes_staged},
                              {"bytes_buffered", report.bytes_buffered},
                              {"bytes_read", report.bytes_read},
                              {"fallbacks", nlohmann::ordered_json::array()}};
  for (const std::string& fallback : report.fallbacks) json["fallbacks"].push_back(printable(fallback));
  return json.dump(2) + "\n";
}

std::string as_text(const LoadArguments& arguments, const Selection& selection, const Target& target,
                    const Report& report, double seconds) {
  std::string text =
      fmt::format("Loaded {}{} from {}{} in {:.3f} s: {:.2f} GB/s through {}\n", format_size(report.bytes),
                  selection.is_tensors ? " of " + counted(selection.ranges.size(), "tensor") : "",
                  printable(arguments.source), target.description(), seconds,
                  static_cast<double>(report.bytes) / seconds / 1e9,
                  report.queue == Queue::Uring ? "io_uring" : "the pread pool");
  const auto add_route = [&](const char* route, uint64_t bytes, const char* meaning) {
    if (bytes > 0) text += fmt::format("  {:<9}{:>9}  {}\n", route, format_size(bytes), meaning);
  };
  add_route("in place", report.bytes_in_place, "O_DIRECT, with no copy");
  add_route("staged", report.bytes_staged, "O_DIRECT, then one copy");
  add_route("buffered", report.bytes_buffered, "through the page cache");
  if (arguments.sha256) text += "The SHA-256 matches.\n";
  for (const std::string& fallback : report.fallbacks)
    text += fmt::format("Fallback: {}\n", printable(fallback));
  return text;
}

}  // namespace

Result<void> run_load(const LoadArguments& arguments) {
  const Clock::time_point start = Clock::now();
  const Result<Selection> selection = Selection::open(arguments);
  if (!selection) return selection.error();

  std::unique_ptr<Output> output;
  if (arguments.output) {
    auto opened = Output::open(*arguments.output, selection->sources);
    if (!opened) return opened.error();
    output = std::move(*opened);
  }

  auto settings = choose_settings(arguments);
  if (!settings) return settings.error();
  std::unique_ptr<Observer> verifier;
  if (arguments.sha256) {
    auto made = make_sha256_observer(selection->ranges.front().file, *arguments.sha256);
    if (!made) return made.error();
    verifier = std::move(*made);
    settings->second.observer = verifier.get();
  }
  Result<Engine> engine = Engine::create(settings->first);
  if (!engine) return engine.error();
  Result<Target> target = Target::allocate(arguments.into, selection->size, selection->alignment);
  if (!target) return target.error();
  std::vector<Read> reads;
  std::vector<Extent> places;
  for (const auto& [file, offset, place] : selection->ranges) {
    reads.push_back({file, offset, place.length, target->at(place.offset)});
    places.push_back(place);
  }
  Result<Load> load = engine->submit(reads, settings->second);
  if (!load) return load.error();
  const Result<Report> report = watch(*load);
  if (!report) return report.error();
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();

  if (!selection->is_tensors && arguments.offset == 0 && !arguments.length)
    warn_if_failed_download(arguments.source);
  if (output) {
    if (auto written = target->write_to(*output, places); !written) return written;
  }
  const std::string summary =
      arguments.json ? as_json(*report, seconds) : as_text(arguments, *selection, *target, *report, seconds);
  std::fputs(summary.c_str(), output && output->is_stdout() ? stderr : stdout);
  return {};
}

}  // namespace weightlift::command
