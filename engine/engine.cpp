#include <sched.h>

#include <algorithm>

#include <weightlift/engine.h>

#include "access.h"
#include "runtime.h"

namespace weightlift {

using detail::catch_allocation;

namespace {

// A chunk is one huge page.
constexpr detail::Settings kDefaults{
    .chunk_bytes = 2 << 20, .depth = 16, .threads = 16, .staging_bytes = 32 << 20};

// Not hardware_concurrency(), which opens a file and ignores the affinity mask.
uint32_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<uint32_t>(CPU_COUNT(&cores))
                                                         : kDefaults.threads;
}

Error out_of_range(const char* option, uint64_t value, const char* remedy) {
  return detail::make_error(ErrorCode::InvalidArgument, 0,
                            FMT_COMPILE("{} is {}: use {}, or 0 for the default"), option, value, remedy);
}

Result<detail::Settings> settle(const Options& options) {
  if (options.queue != Queue::Auto && options.queue != Queue::Uring && options.queue != Queue::Pool) {
    return Error(ErrorCode::InvalidArgument, "the queue is unknown: use Auto, Uring or Pool");
  }
  if (options.chunk_bytes % detail::kBlockBytes != 0 || options.chunk_bytes > 256 << 20) {
    return out_of_range("chunk_bytes", options.chunk_bytes, "a multiple of 4096 up to 256 MiB");
  }
  if (options.depth > 4096) return out_of_range("depth", options.depth, "at most 4096");
  if (options.threads > 1024) return out_of_range("threads", options.threads, "at most 1024");

  detail::Settings settings = kDefaults;
  if (options.depth != 0) settings.depth = options.depth;
  if (options.threads != 0) settings.threads = options.threads;
  settings.cores = std::min(settings.threads, usable_cores());
  if (options.chunk_bytes != 0) {
    settings.chunk_bytes = options.chunk_bytes;
  } else if (options.staging_bytes != 0) {  // Let the chunk shrink to suit a small budget.
    const auto half = static_cast<size_t>(detail::align_down(options.staging_bytes / 2, detail::kBlockBytes));
    settings.chunk_bytes = std::clamp<size_t>(half, detail::kBlockBytes, settings.chunk_bytes);
  }
  settings.staging_bytes = options.staging_bytes != 0
                               ? options.staging_bytes
                               : std::max(settings.staging_bytes, 2 * settings.chunk_bytes);
  if (settings.staging_bytes < 2 * settings.chunk_bytes) {
    return out_of_range("staging_bytes", options.staging_bytes, "at least two chunks");
  }
  return settings;
}

}  // namespace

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
  const Result<detail::Settings> settings = settle(options);
  if (!settings) return settings.error();
  auto runtime = catch_allocation([&] { return detail::Runtime::start(options.queue, *settings); });
  if (!runtime) return runtime.error();
  return Engine(std::move(*runtime));
}

Result<Load> Engine::submit(const std::vector<Read>& reads, const LoadOptions& options) noexcept {
  auto job = catch_allocation([&] { return runtime_->submit(reads, options); });
  if (!job) return job.error();
  return detail::Access::make<Load>(std::move(*job));
}

Result<Report> Engine::load(const File& file, const Destination& destination,
                            const LoadOptions& options) noexcept {
  const auto load =
      catch_allocation([&] { return submit({Read{file, 0, file.size(), destination}}, options); });
  if (!load) return load.error();
  return load->wait();
}

Result<Loaded> Engine::load(const File& file, const LoadOptions& options) noexcept {
  Result<Buffer> buffer = Buffer::allocate_for(file);
  if (!buffer) return buffer.error();
  Result<Report> report = load(file, *buffer, options);
  if (!report) return report.error();
  return Loaded{std::move(*buffer), std::move(*report)};
}

}  // namespace weightlift
