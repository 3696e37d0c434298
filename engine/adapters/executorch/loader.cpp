#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string_view>

#include <weightlift/executorch.h>

#include "common/failure.h"
#include "read_ahead.h"

namespace weightlift {

namespace runtime = executorch::runtime;
using detail::make_error;
using detail::without_throwing;

namespace {

using OnError = std::function<void(const Error&)>;

runtime::Error tell(const OnError& on_error, const Error& error) {
  if (on_error) on_error(error);
  switch (error.code()) {
    case ErrorCode::InvalidArgument:
    case ErrorCode::OutOfRange:
      return runtime::Error::InvalidArgument;
    case ErrorCode::Unsupported:
      return runtime::Error::NotSupported;
    case ErrorCode::OutOfResources:
      return error.system_errno() == ENOMEM ? runtime::Error::MemoryAllocationFailed
                                            : runtime::Error::AccessFailed;
    case ErrorCode::Forked:
      return runtime::Error::InvalidState;
    default:
      return runtime::Error::AccessFailed;
  }
}

// What a FreeableBuffer holds: one of two kinds of memory.
struct Segment {
  Buffer buffer;
  std::unique_ptr<void, decltype([](void* memory) { std::free(memory); })> heap;
  std::byte* data = nullptr;
  std::optional<Destination> destination;
};

// A delegate frees each tensor before it asks for the next, so the heap has pages for it that are already
// there.
Result<void> allocate_for_copy(Segment& segment, size_t size, size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size) != 0) {
    return Error(ErrorCode::OutOfResources,
                 fmt::format(FMT_COMPILE("can't allocate {} bytes at a multiple of {}: free some memory"),
                             size, alignment),
                 ENOMEM);
  }
  segment.heap.reset(memory);
  segment.data = static_cast<std::byte*>(memory);
  segment.destination.emplace(memory, size);
  return {};
}

Result<void> allocate_lined_up(Segment& segment, const File& file, Extent range, size_t alignment) {
  Layout layout;
  const Result<Extent> extent = layout.append(range.length, alignment, file, range.offset);
  if (!extent) return extent.error();
  Result<Buffer> buffer = Buffer::allocate(layout.size(), layout.alignment());
  if (!buffer) return buffer.error();
  segment.buffer = std::move(*buffer);
  segment.data = segment.buffer.data() + extent->offset;
  segment.destination.emplace(segment.buffer, extent->offset);
  return {};
}

// The program's header and body are read once, before anything tells whether the rest will come piece by
// piece.
bool may_read_ahead(const runtime::DataLoader::SegmentInfo& segment) {
  return segment.segment_type != runtime::DataLoader::SegmentInfo::Type::Program;
}

}  // namespace

struct ExecuTorchLoader::State {
  State(Engine engine, const File& from, size_t aligned_to, const ExecuTorchOptions& options)
      : file(from),
        alignment(aligned_to),
        on_error(options.on_error),
        reader(std::move(engine), from, options.cache, options.read_ahead_bytes) {}

  File file;
  size_t alignment;
  OnError on_error;
  adapters::ReadAhead reader;
};

ExecuTorchLoader::ExecuTorchLoader(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
ExecuTorchLoader::ExecuTorchLoader(ExecuTorchLoader&&) noexcept = default;
ExecuTorchLoader& ExecuTorchLoader::operator=(ExecuTorchLoader&&) noexcept = default;
ExecuTorchLoader::~ExecuTorchLoader() = default;

runtime::Result<ExecuTorchLoader> ExecuTorchLoader::from(const char* source, size_t alignment,
                                                         const ExecuTorchOptions& options) noexcept {
  if (source == nullptr)
    return tell(options.on_error, {ErrorCode::InvalidArgument, "the source is null: give a path or fd:///N"});
  const Result<File> file = std::string_view(source).starts_with("fd:/")
                                ? File::adopt_uri(source, options.adopt)
                                : File::open(source);
  if (!file) return tell(options.on_error, file.error());
  return from(*file, alignment, options);
}

runtime::Result<ExecuTorchLoader> ExecuTorchLoader::from(const File& file, size_t alignment,
                                                         const ExecuTorchOptions& options) noexcept {
  auto state = without_throwing([&]() -> Result<std::unique_ptr<State>> {
    if (!std::has_single_bit(alignment))
      return make_error(ErrorCode::InvalidArgument, 0, FMT_COMPILE("the alignment is {}: use a power of two"),
                        alignment);
    if (file.size() > std::numeric_limits<size_t>::max())
      return make_error(ErrorCode::Unsupported, 0,
                        FMT_COMPILE("'{}' is too large for a 32-bit ExecuTorch: split it"), file.name());
    Result<Engine> engine = Engine::create(options.engine);
    if (!engine) return engine.error();
    return std::make_unique<State>(std::move(*engine), file, alignment, options);
  });
  if (!state) return tell(options.on_error, state.error());
  return ExecuTorchLoader(std::move(*state));
}

runtime::Result<runtime::FreeableBuffer> ExecuTorchLoader::load(
    size_t offset, size_t size, const SegmentInfo& segment_info) const noexcept {
  if (!state_) return runtime::Error::InvalidState;
  if (const Result<File> range = state_->file.slice(offset, size); !range)
    return tell(state_->on_error, range.error());
  if (size == 0) return runtime::FreeableBuffer();

  auto loaded = without_throwing([&]() -> Result<std::unique_ptr<Segment>> {
    // Lining a small segment up with the file would waste memory, and glibc keeps no freed block over 32 MiB.
    const bool is_copied =
        size < 16 * state_->file.alignment() || (size < 32 << 20 && state_->reader.holds(offset));
    auto segment = std::make_unique<Segment>();
    Result<void> done = is_copied
                            ? allocate_for_copy(*segment, size, state_->alignment)
                            : allocate_lined_up(*segment, state_->file, {offset, size}, state_->alignment);
    if (done)
      done = state_->reader.read({offset, size}, segment->data, *segment->destination,
                                 may_read_ahead(segment_info));
    if (!done) return done.error();
    return segment;
  });
  if (!loaded) return tell(state_->on_error, loaded.error());
  Segment* segment = loaded->release();
  return runtime::FreeableBuffer(
      segment->data, size,
      [](void* owner, void* /*data*/, size_t /*size*/) { delete static_cast<Segment*>(owner); }, segment);
}

runtime::Error ExecuTorchLoader::load_into(size_t offset, size_t size, const SegmentInfo& segment_info,
                                           void* buffer) const noexcept {
  if (!state_) return runtime::Error::InvalidState;
  const Result<void> read = without_throwing([&]() -> Result<void> {
    if (const Result<File> range = state_->file.slice(offset, size); !range) return range.error();
    if (buffer == nullptr) return Error(ErrorCode::InvalidArgument, "the buffer is null: allocate it first");
    if (size == 0) return {};
    return state_->reader.read({offset, size}, static_cast<std::byte*>(buffer), {buffer, size},
                               may_read_ahead(segment_info));
  });
  return read ? runtime::Error::Ok : tell(state_->on_error, read.error());
}

runtime::Result<size_t> ExecuTorchLoader::size() const noexcept {
  if (!state_) return runtime::Error::InvalidState;
  return static_cast<size_t>(state_->file.size());
}

Result<Report> ExecuTorchLoader::report() const noexcept {
  if (!state_)
    return Error(ErrorCode::InvalidArgument, "this loader was moved from: ask the one that it went to");
  return without_throwing([&]() -> Result<Report> { return state_->reader.report(); });
}

}  // namespace weightlift
