#include <bit>
#include <limits>
#include <string_view>

#include <weightlift/executorch.h>

#include "read_ahead.h"
#include "support/failure.h"

namespace weightlift {

namespace runtime = executorch::runtime;
using adapters::failure;
using adapters::without_throwing;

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

// What a FreeableBuffer holds.
struct Segment {
  Buffer buffer;
  Extent extent;

  std::byte* data() { return buffer.data() + extent.offset; }
};

Result<std::unique_ptr<Segment>> allocate_segment(const File& file, Extent range, size_t alignment) {
  // Lining a small one up with the file would cost more memory than the copy that it saves is worth.
  Layout layout;
  const Result<Extent> extent = range.length < 16 * file.alignment()
                                    ? layout.append(range.length, alignment)
                                    : layout.append(range.length, alignment, file, range.offset);
  if (!extent) return extent.error();
  Result<Buffer> buffer = Buffer::allocate(layout.size(), layout.alignment());
  if (!buffer) return buffer.error();
  return std::make_unique<Segment>(Segment{std::move(*buffer), *extent});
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
  const Result<File> file = std::string_view(source).starts_with("fd://")
                                ? File::adopt_uri(source, options.adopt)
                                : File::open(source);
  if (!file) return tell(options.on_error, file.error());
  return from(*file, alignment, options);
}

runtime::Result<ExecuTorchLoader> ExecuTorchLoader::from(const File& file, size_t alignment,
                                                         const ExecuTorchOptions& options) noexcept {
  auto state = without_throwing([&]() -> Result<std::unique_ptr<State>> {
    if (!std::has_single_bit(alignment))
      return failure(ErrorCode::InvalidArgument, FMT_COMPILE("the alignment is {}: use a power of two"),
                     alignment);
    if (file.size() > std::numeric_limits<size_t>::max())
      return failure(ErrorCode::Unsupported,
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
    auto allocated = allocate_segment(state_->file, {offset, size}, state_->alignment);
    if (!allocated) return allocated;
    Segment& segment = **allocated;
    const Result<void> read =
        state_->reader.read({offset, size}, segment.data(), {segment.buffer, segment.extent.offset},
                            may_read_ahead(segment_info));
    if (!read) return read.error();
    return allocated;
  });
  if (!loaded) return tell(state_->on_error, loaded.error());
  Segment* segment = loaded->release();
  return runtime::FreeableBuffer(
      segment->data(), size,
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
