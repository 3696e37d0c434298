#include <algorithm>
#include <chrono>
#include <cstdio>

#include <fmt/format.h>
#include <weightlift/engine.h>
#include <weightlift/profile.h>
#include <weightlift/sha256.h>

#include "commands.h"
#include "output.h"
#include "progress_bar.h"
#include "report_text.h"
#include "selection.h"
#include "size.h"
#include "source.h"
#include "target.h"
#include "text.h"
#include "timeline.h"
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
    // Its settings were tuned for other reads than those that fill the page cache.
    if (arguments.into != Into::Mapping && arguments.cache != Cache::Keep)
      options = profile->best_options(arguments.queue);
    // A descriptor may have only O_DIRECT to offer, and a profile must not make a load fail.
    if (!is_descriptor(arguments.source)) cache = profile->best_cache(arguments.queue);
  }
  if (arguments.chunk) options.chunk_bytes = static_cast<size_t>(*arguments.chunk);
  // The pool's depth is its number of threads.
  if (arguments.depth != 0) options.depth = options.threads = arguments.depth;
  options.threads = std::min(options.threads, 1024U);
  return std::pair(options, LoadOptions{.cache = arguments.cache.value_or(cache)});
}

Result<std::unique_ptr<Output>> open_if_named(const std::optional<std::string>& path,
                                              const Selection& selection) {
  if (!path) return std::unique_ptr<Output>();
  return Output::open(*path, selection.sources);
}

std::string headline(const LoadArguments& arguments, const Selection& selection, const Target& target,
                     const Report& report, double seconds) {
  return fmt::format("Loaded {}{} from {}{} in {:.3f} s: {:.2f} GB/s{}\n", format_size(report.bytes),
                     selection.is_tensors ? " of " + counted(selection.ranges.size(), "tensor") : "",
                     printable(arguments.source), target.description(), seconds,
                     static_cast<double>(report.bytes) / seconds / 1e9,
                     arguments.into == Into::Mapping ? ""
                     : report.queue == Queue::Uring  ? " through io_uring"
                                                     : " through the pread pool");
}

}  // namespace

Result<void> run_load(const LoadArguments& arguments) {
  const Clock::time_point start = Clock::now();
  Result<Selection> selection = Selection::open(
      arguments, arguments.into == Into::Mapping ? Cache::Keep : arguments.cache.value_or(Cache::Auto));
  if (!selection) return selection.error();
  if (arguments.output || arguments.trace) selection->protect_indexes(arguments.source);

  const Result<std::unique_ptr<Output>> opened = open_if_named(arguments.output, *selection);
  if (!opened) return opened.error();
  Output* output = opened->get();
  const Result<std::unique_ptr<Output>> trace = open_if_named(arguments.trace, *selection);
  if (!trace) return trace.error();

  auto settings = choose_settings(arguments);
  if (!settings) return settings.error();
  std::unique_ptr<Observer> verifier;
  if (arguments.sha256) {
    auto made = make_sha256_observer(selection->files.front(), *arguments.sha256);
    if (!made) return made.error();
    verifier = std::move(*made);
    settings->second.observer = verifier.get();
  }
  Timeline timeline(start);
  if (*trace) settings->second.tracer = &timeline;
  Result<Engine> engine = Engine::create(settings->first);
  if (!engine) return engine.error();
  Result<Target> target = Target::allocate(arguments.into, *selection);
  if (!target) return target.error();
  Result<Load> load = engine->submit(target->reads(), settings->second);
  if (!load) return load.error();
  const Result<Report> report = watch(*load);
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  // A load that was cancelled for being slow is well worth its timeline.
  Result<void> traced = *trace ? timeline.write_to(**trace) : Result<void>();
  if (!report) return report.error();

  if (!selection->is_tensors && arguments.offset == 0 && !arguments.length)
    warn_if_failed_download(arguments.source);
  if (output != nullptr) {
    if (auto written = target->write_to(*output); !written) return written;
  }
  const std::string summary = arguments.json ? report_as_json(*report, seconds)
                                             : headline(arguments, *selection, *target, *report, seconds) +
                                                   report_as_text(*report, arguments.sha256.has_value());
  std::fputs(summary.c_str(), output != nullptr && output->is_stdout() ? stderr : stdout);
  return traced;
}

}  // namespace weightlift::command
