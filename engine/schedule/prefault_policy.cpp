#include "schedule/prefault_policy.h"

namespace weightlift::detail {
namespace {

// Fewer bytes fault faster than a helper can be woken.
constexpr uint64_t kShortestPrefault = kFewestBytesToJudgePages;
// A sample delays its chunk, which only a long load doesn't notice.
constexpr uint64_t kFewestBytesWorthSamples = 16 << 20;

}  // namespace

PrefaultPolicy::PrefaultPolicy(const Batch& batch, Cache cache)
    : batch_(batch),
      may_ask_(cache == Cache::Auto),
      samples_left_(may_ask_ && batch.bytes >= kFewestBytesWorthSamples ? 3 : 0) {}

std::optional<Prefault> PrefaultPolicy::choose(const Chunk& chunk) {
  const Piece& piece = chunk.pieces.front();
  const Span& span = batch_.spans[piece.span];
  if (span.memory == nullptr || span.memory_kind == MemoryKind::Unpinnable || span.mapped() ||
      piece.end - piece.begin < kShortestPrefault) {
    return std::nullopt;
  }
  // A buffered read faults its pages in as it copies, while they are in the CPU's cache.
  const bool is_memfd = span.memory_kind == MemoryKind::Memfd;
  const bool pays = is_memfd || chunk.route == Route::InPlace || (chunk.route == Route::Staged && may_ask_);
  if (!pays && samples_left_ == 0) return std::nullopt;

  Prefault prefault{.memory = {span.memory + piece.begin, static_cast<size_t>(piece.end - piece.begin)},
                    .judges = may_ask_};
  if (is_memfd) prefault.memfd = {span.memory, static_cast<size_t>(span.bytes)};
  if (!pays) {
    --samples_left_;
    prefault.memory = prefault.memory.last(kFewestBytesToJudgePages);
  }
  if (may_ask_ && is_resident(&prefault.memory[prefault.memory.size() / 2])) return std::nullopt;
  return prefault;
}

}  // namespace weightlift::detail
