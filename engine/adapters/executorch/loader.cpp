#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string_view>

#include <weightlift/executorch.h>

#include "common/descriptor_uri.h"
#include "common/failure.h"
#include "common/memory_room.h"
#include "mapped_file.h"
#include "read_ahead.h"

namespace weightlift {

namespace runtime = executorch::runtime;
using detail::make_error;
using detail::or_throw;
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

Result<void> check_alignment(size_t alignment) {
  if (std::has_single_bit(alignment)) return {};
  return make_error(ErrorCode::InvalidArgument, 0, FMT_COMPILE("the alignment is {}: use a power of two"),
                    alignment);
}

// ExecuTorch's descriptor loader takes leading zeros and a minus sign, which File::adopt_uri() refuses.
Result<File> adopt_as_executorch_does(const char* uri, const AdoptOptions& options) {
  const std::string_view text = uri == nullptr ? "" : uri;
  const std::optional<int> fd = detail::number_in_descriptor_uri(text);
  if (!fd) return File::adopt_uri(text, options);  // For its error.
  Result<File> file = File::adopt(UniqueFd(*fd), options);
  if (file || file.error().code() == ErrorCode::OutOfResources) return file;
  return Error(ErrorCode::Io, file.error().message(), file.error().system_errno());
}

// Finding it out opens files, which may kill a process that has turned `reopen` off.
uint64_t free_memory(const ExecuTorchOptions& options) {
  return (options.adopt.reopen ? detail::memory_room() : std::nullopt).value_or(UINT64_MAX);
}

// What a FreeableBuffer holds: one of three kinds of memory.
struct Segment {
  Buffer buffer;
  std::shared_ptr<const std::byte> mapped;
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
  State(const File& from, size_t aligned_to, const ExecuTorchOptions& options)
      : file(from),
        alignment(aligned_to),
        on_error(options.on_error),
        engine(options.shared_engine ? options.shared_engine
                                     : std::make_shared<Engine>(or_throw(Engine::create(options.engine)))),
        mapping(options.mapped ? std::make_unique<adapters::MappedFile>(*engine, from, options.cache,
                                                                        free_memory(options))
                               : nullptr),
        reader(*engine, from, options.cache, options.read_ahead_bytes) {}

  // These three take a range that isn't empty, and may throw. Copies are read from the file, since a
  // copy from the mapping could meet SIGBUS.
  std::unique_ptr<Segment> lend(Extent range) const {
    auto segment = std::make_unique<Segment>();
    segment->mapped = or_throw(mapping->lend(range));
    if (reinterpret_cast<uintptr_t>(segment->mapped.get()) % alignment == 0) return segment;
    or_throw(allocate_for_copy(*segment, static_cast<size_t>(range.length), alignment));
    or_throw(file.read(range.offset, segment->data, static_cast<size_t>(range.length)));
    segment->mapped.reset();
    return segment;
  }

  std::unique_ptr<Segment> read(Extent range, const SegmentInfo& info) {
    // Lining a small segment up with the file would waste memory, and glibc keeps no freed block over 32 MiB.
    const auto size = static_cast<size_t>(range.length);
    const bool is_copied = size < 16 * file.alignment() || (size < 32 << 20 && reader.holds(range.offset));
    auto segment = std::make_unique<Segment>();
    or_throw(is_copied ? allocate_for_copy(*segment, size, alignment)
                       : allocate_lined_up(*segment, file, range, alignment));
    or_throw(reader.read(range, segment->data, *segment->destination, may_read_ahead(info)));
    return segment;
  }

  void read_into(Extent range, const SegmentInfo& info, std::byte* memory) {
    const auto size = static_cast<size_t>(range.length);
    if (mapping) {
      or_throw(mapping->lend(range));  // So that it is read once, and stays cached.
      or_throw(file.read(range.offset, memory, size));
    } else {
      or_throw(reader.read(range, memory, {memory, size}, may_read_ahead(info)));
    }
  }

  File file;
  size_t alignment;
  OnError on_error;
  std::shared_ptr<Engine> engine;
  std::unique_ptr<adapters::MappedFile> mapping;  // If there is one, `reader` is never used.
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
    or_throw(check_alignment(alignment));
    if (file.size() > std::numeric_limits<size_t>::max())
      return make_error(ErrorCode::Unsupported, 0,
                        FMT_COMPILE("'{}' is too large for a 32-bit ExecuTorch: split it"), file.name());
    return std::make_unique<State>(file, alignment, options);
  });
  if (!state) return tell(options.on_error, state.error());
  return ExecuTorchLoader(std::move(*state));
}

runtime::Result<ExecuTorchLoader> ExecuTorchLoader::fromFileDescriptorUri(
    const char* uri, size_t alignment, const ExecuTorchOptions& options) noexcept {
  const Result<File> file = without_throwing([&]() -> Result<File> {
    or_throw(check_alignment(alignment));
    return adopt_as_executorch_does(uri, options.adopt);
  });
  if (!file) return tell(options.on_error, file.error());
  return from(*file, alignment, options);
}

runtime::Result<runtime::FreeableBuffer> ExecuTorchLoader::load(
    size_t offset, size_t size, const SegmentInfo& segment_info) const noexcept {
  if (!state_) return runtime::Error::InvalidState;
  if (const Result<File> range = state_->file.slice(offset, size); !range)
    return tell(state_->on_error, range.error());
  if (size == 0) return runtime::FreeableBuffer();

  auto loaded = detail::result_of([&] {
    return state_->mapping ? state_->lend({offset, size}) : state_->read({offset, size}, segment_info);
  });
  if (!loaded) return tell(state_->on_error, loaded.error());
  Segment* segment = loaded->release();
  return runtime::FreeableBuffer(
      segment->mapped ? segment->mapped.get() : segment->data, size,
      [](void* owner, void* /*data*/, size_t /*size*/) { delete static_cast<Segment*>(owner); }, segment);
}

runtime::Error ExecuTorchLoader::load_into(size_t offset, size_t size, const SegmentInfo& segment_info,
                                           void* buffer) const noexcept {
  if (!state_) return runtime::Error::InvalidState;
  const Result<void> read = without_throwing([&]() -> Result<void> {
    if (const Result<File> range = state_->file.slice(offset, size); !range) return range.error();
    if (buffer == nullptr) return Error(ErrorCode::InvalidArgument, "the buffer is null: allocate it first");
    if (size > 0) state_->read_into({offset, size}, segment_info, static_cast<std::byte*>(buffer));
    return {};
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
  return detail::result_of(
      [&] { return state_->mapping ? state_->mapping->report() : state_->reader.report(); });
}

}  // namespace weightlift
