#include "job.h"

#include "fallback.h"

namespace weightlift::detail {
namespace {

Result<void> check(const LoadOptions& options) {
  const auto within = [](auto value, auto last) {
    return static_cast<unsigned>(value) <= static_cast<unsigned>(last);
  };
  if (!within(options.cache, Cache::Buffered) || !within(options.priority, Priority::High) ||
      !within(options.order, Order::Given)) {
    return Error(ErrorCode::InvalidArgument,
                 "the cache policy, priority or order is unknown: use a named value");
  }
  if (options.observer != nullptr && options.order != Order::File) {
    return Error(ErrorCode::InvalidArgument, "an observer sees bytes in file order: use Order::File with it");
  }
  return {};
}

}  // namespace

Job::Job(Batch checked, const LoadOptions& load_options, const Settings& engine_settings)
    : options(load_options),
      settings(engine_settings),
      batch(std::move(checked)),
      plan(batch.spans, options.order, settings.chunk_bytes),
      status(std::make_shared<LoadStatus>(batch)) {
  chore.job = this;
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
  return job;
}

}  // namespace weightlift::detail
