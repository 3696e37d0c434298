#include <weightlift/engine.h>

#include "api/runtime.h"
#include "base/access.h"

namespace weightlift {

using detail::without_throwing;

Engine::Engine(std::unique_ptr<detail::Runtime> runtime) noexcept : runtime_(std::move(runtime)) {}

Engine::Engine(Engine&&) noexcept = default;

Engine& Engine::operator=(Engine&& other) noexcept {
  const Engine previous(std::exchange(runtime_, std::move(other.runtime_)));
  return *this;
}

Engine::~Engine() {
  if (runtime_ && runtime_->in_child()) {
    [[maybe_unused]] const detail::Runtime* abandoned = runtime_.release();
  }
}

Result<Engine> Engine::create(const Options& options) noexcept {
  const Result<detail::Settings> settings = detail::Settings::from(options, detail::usable_cores());
  if (!settings) return settings.error();
  auto runtime = without_throwing([&] { return detail::Runtime::start(options.queue, *settings); });
  if (!runtime) return runtime.error();
  return Engine(std::move(*runtime));
}

Result<Load> Engine::submit(const std::vector<Read>& reads, const LoadOptions& options) noexcept {
  auto job = without_throwing([&] { return runtime_->submit(reads, options); });
  if (!job) return job.error();
  return detail::Access::make<Load>(std::move(*job));
}

Result<Report> Engine::load(const File& file, const Destination& destination,
                            const LoadOptions& options) noexcept {
  return without_throwing([&]() -> Result<Report> {
    if (auto report = runtime_->try_small_load(file, destination, options)) return std::move(*report);
    const Result<Load> load = submit({Read{file, 0, file.size(), destination}}, options);
    if (!load) return load.error();
    return load->wait();
  });
}

Result<Loaded> Engine::load(const File& file, const LoadOptions& options) noexcept {
  Result<Buffer> buffer = Buffer::allocate_for(file);
  if (!buffer) return buffer.error();
  Result<Report> report = load(file, *buffer, options);
  if (!report) return report.error();
  return Loaded{std::move(*buffer), std::move(*report)};
}

}  // namespace weightlift
