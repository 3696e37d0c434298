// Serves a handle's calls for one tensor each. What is cached is copied at once. What has to come from
// storage is read ahead, where the caller's next wishes can be guessed.

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <memory>
#include <unordered_map>

#include "cached_copier.h"
#include "common/memory_room.h"
#include "forecast.h"
#include "loader.h"

namespace weightlift::python {
namespace {

using detail::Placeable;

// All the handles of a process share the first. One whose share is used up by others may still have the
// second.
constexpr uint64_t kMostBytesAhead = 256 << 20;
constexpr uint64_t kFewestBytesAhead = 16 << 20;
uint64_t bytes_ahead_in_all_handles = 0;

// An element's size, or the most that any block of elements needs.
uint64_t alignment_of(const TensorInfo& tensor) {
  uint64_t size = tensor.bytes;
  for (const uint64_t count : tensor.shape) size = count != 0 && size % count == 0 ? size / count : 0;
  return std::has_single_bit(size) ? std::min<uint64_t>(size, 8) : 8;
}

// Parts that are read as one load, each into memory of its own.
class Group {
 public:
  Group(Loader& loader, std::vector<Placeable> parts, const std::optional<Fence>& after) : loader_(&loader) {
    const std::vector<Read> reads =
        loader.maps() || parts.size() == 1 ? place_apart(parts) : place_together(parts);
    LoadOptions options{.cache = loader.cache()};
    if (after && after->state() == FenceState::Active) options.wait_for.push_back(*after);
    load_ = or_throw(loader.engine().submit(reads, options));
    fence_ = load_->fence();
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() {
    if (load_) without_gil([this] { load_.reset(); });
  }

  const Fence& fence() const { return fence_; }

  void cancel() {
    if (load_) load_->cancel();
  }

  // Waits for the whole group. Several threads may, each for its own part.
  Result<Memory> take(size_t part) {
    wait_for(fence_);
    if (load_) {
      const Result<Report> report = load_->wait();
      load_.reset();
      if (!report) failure_ = report.error();
      if (report) loader_->account_for(*report);
    }
    if (failure_) return *failure_;
    return std::move(memories_[part]);
  }

 private:
  std::vector<Read> place_apart(std::vector<Placeable>& parts) {
    std::vector<Buffer> buffers = detail::place_parts(parts, loader_->maps());
    std::vector<Read> reads;
    for (size_t i = 0; i < parts.size(); ++i) {
      reads.push_back(parts[i].read_into(parts[i].within(buffers[i])));
      memories_.emplace_back(std::move(buffers[i]));
    }
    return reads;
  }

  std::vector<Read> place_together(const std::vector<Placeable>& parts) {
    const TensorLayout layout = detail::lay_out_parts(parts);
    Buffer whole = or_throw(Buffer::allocate(layout.size, layout.alignment));
    const Destination start(whole);
    const auto shared = std::make_shared<SharedAllocation>(std::move(whole), layout.extents);
    std::vector<Read> reads;
    for (size_t i = 0; i < parts.size(); ++i) {
      reads.push_back(parts[i].read_into(start.after(layout.extents[i].offset)));
      memories_.emplace_back(shared, i, loader_->arena());
    }
    return reads;
  }

  Loader* loader_;
  std::deque<Memory> memories_;
  std::optional<Load> load_;  // Until someone has seen its end.
  Fence fence_ = Fence::signaled();
  std::optional<Error> failure_;
};

// It works only in the process that made it. The GIL is its lock: nothing releases that in the middle of a
// change, so threads may share it, and a forked child may destroy it.
class TensorSource {
 public:
  // It reads ahead no tensor of more than `largest_guess` bytes.
  TensorSource(Loader& loader, const Checkpoint& checkpoint, uint64_t largest_guess)
      : loader_(&loader),
        checkpoint_(checkpoint),
        forecast_(checkpoint_.tensors(), largest_guess),
        copier_(loader) {}
  TensorSource(const TensorSource&) = delete;
  TensorSource& operator=(const TensorSource&) = delete;
  ~TensorSource() {
    bytes_ahead_in_all_handles -= bytes_ahead_;
    drop_guesses();
  }

  // `region` lies within the tensor that has that place in the checkpoint's list.
  Memory take(size_t tensor, const Region& region) {
    Placeable asked = part_for(region);
    const Cut cut{asked.offset - checkpoint_.tensors().at(tensor).offset, asked.run_bytes,
                  std::move(asked.steps)};
    const Placeable part = part_of(tensor, cut);
    const Forecast::Call call = forecast_.take(tensor);
    recount();

    if (const auto guess = guesses_.extract(tensor); guess && guess.mapped().cut == cut) {
      read_ahead(call, cut, /*was_guessed=*/true);
      // Its group may have failed for another tensor's sake. If not, reading it alone fails in the same way.
      Result<Memory> memory = guess.mapped().group->take(guess.mapped().part);
      return or_throw(memory ? std::move(memory) : Group(*loader_, {part}, {}).take(0));
    }
    if (std::optional<Memory> copied = copy_from_cache(part)) return std::move(*copied);
    Group alone(*loader_, {part}, {});
    read_ahead(call, cut, /*was_guessed=*/false);
    return or_throw(alone.take(0));
  }

 private:
  struct Guess {
    Cut cut;
    std::shared_ptr<Group> group;
    size_t part;
  };

  Placeable part_of(size_t tensor, const Cut& cut) const {
    const TensorInfo& stored = checkpoint_.tensors()[tensor];
    return {.file = &checkpoint_.shards()[stored.shard],
            .offset = stored.offset + cut.offset,
            .run_bytes = cut.run_bytes,
            .steps = cut.steps,
            .bytes = cut.bytes(),
            .alignment = alignment_of(stored)};
  }

  std::optional<Memory> copy_from_cache(const Placeable& part) {
    if (loader_->maps()) return std::nullopt;
    if (!copier_.would_copy(part)) {
      if (part.bytes == 0 || part.bytes > Forecast::kWorthOfACall || !part.steps.empty() ||
          !reads_into_cache())
        return std::nullopt;
      copier_.fetch_around(part);
      cache_keeps_pages_ = copier_.would_copy(part);
      if (!cache_keeps_pages_) return std::nullopt;
    }
    Memory memory = loader_->arena()->allocate(static_cast<size_t>(part.bytes));
    if (!copier_.copy(part, memory.bytes().data())) return std::nullopt;
    return memory;
  }

  // Our own memory can't hold all the neighbours until a caller who jumps about wants them, but the page
  // cache may.
  bool reads_into_cache() const {
    return cache_keeps_pages_ && !loader_->maps() && loader_->cache() != Cache::Direct && most_bytes_ahead_ &&
           forecast_.is_outrun(*most_bytes_ahead_);
  }

  void read_ahead(const Forecast::Call& call, const Cut& cut, bool was_guessed) {
    forecast_.learn(call, cut, was_guessed);
    if (forecast_.has_lost_the_caller()) {
      forecast_.forget();
      drop_guesses();
    }
    if (!forecast_.has_begun() || reads_into_cache()) return;
    if (!most_bytes_ahead_)
      most_bytes_ahead_ = std::min(kMostBytesAhead, detail::memory_room().value_or(UINT64_MAX) / 8);
    for (std::vector<Forecast::Guess> group;
         !(group = forecast_.next_group(share(*most_bytes_ahead_))).empty();) {
      // What can't be started now is read when it is asked for.
      static_cast<void>(detail::result_of([&] { return start(group); }));
    }
    recount();
  }

  uint64_t share(uint64_t of_all) const {
    const uint64_t of_others = bytes_ahead_in_all_handles - bytes_ahead_;
    return std::max(of_all - std::min(of_all, of_others), std::min(of_all, kFewestBytesAhead));
  }

  void recount() {
    bytes_ahead_in_all_handles -= std::exchange(bytes_ahead_, forecast_.bytes_ahead());
    bytes_ahead_in_all_handles += bytes_ahead_;
  }

  bool start(const std::vector<Forecast::Guess>& guesses) {
    std::vector<Placeable> parts;
    parts.reserve(guesses.size());
    for (const auto& [tensor, cut] : guesses) parts.push_back(part_of(tensor, cut));
    // Loads that run together take turns, so the first would end no sooner than the last.
    std::optional<Fence>& turn = latest_fences_[groups_started_++ % latest_fences_.size()];
    const auto group = std::make_shared<Group>(*loader_, std::move(parts), turn);
    turn = group->fence();
    for (size_t i = 0; i < guesses.size(); ++i)
      guesses_.emplace(guesses[i].tensor, Guess{guesses[i].cut, group, i});
    return true;
  }

  void drop_guesses() {
    const auto dropped = std::exchange(guesses_, {});
    latest_fences_ = {};
    for (const auto& [tensor, guess] : dropped) guess.group->cancel();
  }

  Loader* loader_;
  Checkpoint checkpoint_;
  Forecast forecast_;
  CachedCopier copier_;
  uint64_t bytes_ahead_ = 0;                           // Its part of bytes_ahead_in_all_handles.
  std::optional<uint64_t> most_bytes_ahead_;           // Set when it is first needed.
  std::unordered_map<size_t, Guess> guesses_;          // By tensor.
  std::array<std::optional<Fence>, 3> latest_fences_;  // So many groups are read at a time.
  size_t groups_started_ = 0;
  bool cache_keeps_pages_ = true;  // On some mounts it doesn't, or doesn't show that it does.
};

}  // namespace

void add_tensor_source(nb::module_& module) {
  nb::class_<TensorSource>(module, "TensorSource")
      .def(nb::init<Loader&, const Checkpoint&, uint64_t>(), nb::keep_alive<1, 2>())
      .def("take", &TensorSource::take);
}

}  // namespace weightlift::python
