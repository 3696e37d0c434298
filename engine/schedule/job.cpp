#include "schedule/job.h"

#include <cerrno>

#include "schedule/fallback.h"

namespace weightlift::detail {
namespace {

// Watches, in each file, the part that the batch reads.
void make_probes(Job& job) {
  job.probes.resize(job.batch.files.size());
  if (job.options.cache != Cache::Auto) return;
  std::vector<std::pair<uint64_t, uint64_t>> reach(job.probes.size(), {UINT64_MAX, 0});
  for (const Span& span : job.batch.spans) {
    auto& [begin, end] = reach[span.source];
    begin = std::min(begin, span.offset);
    end = std::max(end, span.end());
  }
  for (size_t source = 0; source < reach.size(); ++source) {
    const int fd = job.descriptors[source].buffered;
    if (fd < 0) continue;
    job.probes[source] =
        std::make_unique<CacheProbe>(*job.batch.files[source], fd, reach[source].first, reach[source].second);
  }
}

}  // namespace

Result<void> Job::check(const LoadOptions& options) {
  const auto within = [](auto value, auto first, auto last) { return first <= value && value <= last; };
  if (!within(options.cache, Cache::Auto, Cache::Buffered) ||
      !within(options.priority, Priority::Low, Priority::High) ||
      !within(options.order, Order::File, Order::Given)) {
    return Error(ErrorCode::InvalidArgument,
                 "the cache policy, priority or order is unknown: use a named value");
  }
  if (options.observer != nullptr && options.order != Order::File) {
    return Error(ErrorCode::InvalidArgument, "an observer sees bytes in file order: use Order::File with it");
  }
  return {};
}

Job::Job(Batch checked, LoadOptions load_options, const Settings& engine_settings)
    : options(std::move(load_options)),
      settings(engine_settings),
      batch(std::move(checked)),
      // Copies wait for an observer anyway, and two threads that copy into one new huge page both zero it.
      plan(batch.spans, options.order, settings.chunk_bytes,
           options.observer != nullptr ? settings.chunk_bytes : settings.staged_chunk_bytes),
      status(std::make_shared<LoadStatus>(batch)) {
  chore.job = this;
  is_cached = [this](size_t source, uint64_t begin, uint64_t end) {
    return probes[source] && probes[source]->is_cached(begin, end);
  };
}

void Job::heed_cancel(bool shutting_down) {
  if (failed() || !(shutting_down || cancel_requested.load())) return;
  fail(shutting_down ? Error(ErrorCode::Cancelled, "the load was cancelled, because its engine was destroyed",
                             ECANCELED)
                     : cancelled());
}

bool Job::needs_finish() const {
  return has_callbacks() || std::any_of(probes.begin(), probes.end(),
                                        [](const auto& probe) { return probe && probe->fetched_pages(); });
}

Result<std::unique_ptr<Job>> Job::create(const std::vector<Read>& reads, const LoadOptions& options,
                                         const Settings& settings) {
  const Clock::time_point submitted = Clock::now();
  if (auto checked = check(options); !checked) return checked.error();
  Result<Batch> batch = Batch::from(reads, options);
  if (!batch) return batch.error();

  auto job = std::make_unique<Job>(std::move(*batch), options, settings);
  job->submitted = submitted;
  choose_routes(*job);
  if (job->failed()) return job->outcome.error();
  make_probes(*job);
  return job;
}

}  // namespace weightlift::detail
