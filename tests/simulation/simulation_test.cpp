// The scheduler under random loads, fences, faults, stalls and cancels. WEIGHTLIFT_SEEDS and
// WEIGHTLIFT_FIRST_SEED choose the seeds; each one replays exactly.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <map>
#include <set>

#include "base/access.h"
#include "simulation/imaginary_file.h"
#include "simulation/world.h"
#include "support/callbacks.h"

namespace weightlift::testing {
namespace {

// One load, and all that must hold for it.
class Client {
 public:
  explicit Client(World& world)
      : world_(world),
        batch_(world.dice, world.files, world.dice.one_in(3) ? &sink_ : nullptr, make_dma_bufs()),
        excuses_(world.excuses) {
    Dice& dice = world.dice;
    options_.cache = dice.among({Cache::Auto, Cache::Auto, Cache::Auto, Cache::Direct, Cache::Buffered});
    if (options_.cache == Cache::Buffered && dice.one_in(2)) options_.cache = Cache::Keep;
    options_.priority = dice.among({Priority::Low, Priority::Normal, Priority::High});
    if (options_.cache == Cache::Direct && world.direct_may_fail) {
      excuses_.insert({ErrorCode::Unsupported, ErrorCode::Io, ErrorCode::Truncated});
    }
    if (never_reads_directly() && world.buffered_may_fail) excuses_.insert(ErrorCode::Unsupported);
    if (dice.one_in(3)) make_memory_unpinnable();
    set_up_sink();
    if (dice.one_in(4)) {
      set_up_observer();
    } else {
      options_.order = dice.among({Order::File, Order::Given});
      if (options_.cache != Cache::Direct && world.queue != Queue::Uring && dice.one_in(5)) add_mappings();
    }
    world.simulator.later([this] { submit(); });
  }

  // Called after every tick.
  void check(std::map<std::string, size_t>& tally) {
    if (job_ == nullptr) return;
    if (!has_fences(FenceState::Signaled, /*all=*/true)) {
      EXPECT_TRUE(sink_.begins == 0 && !has_begun_reading()) << "it didn't wait for a fence";
    }
    Next next;
    while ((next = job_->status().next({})).kind == Next::Kind::Ready) {
      EXPECT_TRUE(named_.insert(next.index).second) << "read " << next.index << " was named twice";
      EXPECT_TRUE(batch_.has_read(next.index)) << "read " << next.index << " was named early";
      const RandomBatch::Wanted& read = batch_.wanted[next.index];
      EXPECT_TRUE(!read.dma_buf || is_empty(read) || accesses_[*read.dma_buf] == Access::Ended);
    }
    const FenceState state = job_->status().fence()->wait({});
    ASSERT_EQ(next.kind == Next::Kind::End, state != FenceState::Active);
    if (state == FenceState::Active) return;

    for (const auto& [fd, dma_buf] : used_dma_bufs()) --dma_buf->loads;
    EXPECT_FALSE(world_.simulator.is_working_for(*job_)) << "the fence moved before the load had drained";
    for (const auto& [fd, access] : accesses_)
      EXPECT_NE(access, Access::Started) << "CPU access was never ended";
    for (const auto& [fd, bytes] : at_close_)
      EXPECT_TRUE(bytes == bytes_in(fd)) << "written after CPU access had ended";
    EXPECT_EQ(sink_.finishes, sink_.begin_result ? sink_.begins.load() : 0);
    const Result<Report>& outcome = job_->status().outcome();
    EXPECT_EQ(state, outcome ? FenceState::Signaled : FenceState::Error);
    if (outcome) {
      check_success(*outcome);
      ++tally[outcome->fallbacks.empty() ? "clean" : "fell back"];
    } else {
      check_failure(outcome.error());
      ++tally[outcome.error().code() == ErrorCode::Cancelled ? "cancelled" : "failed"];
    }
    if (outcome && !options_.wait_for.empty()) ++tally["waited"];
    if (outcome && batch_.mapped_bytes > 0) ++tally["mapped"];
    if (outcome && is_beside_a_stall_) ++tally["passed a stall"];
    world_.simulator.forget(*std::exchange(job_, nullptr));
  }

  void note_that_others_stall() { is_beside_a_stall_ = true; }

  // For when nothing more will happen until the stalls end. Returns whether the load is waiting for that.
  bool check_during_stall() const {
    if (job_ == nullptr) return false;
    const auto dma_bufs = used_dma_bufs();
    const bool may_wait = std::any_of(batch_.wanted.begin(), batch_.wanted.end(),
                                      [&](const auto& read) {
                                        return !is_empty(read) && world_.is_on_a_stalling_device(read.file);
                                      }) ||
                          std::any_of(dma_bufs.begin(), dma_bufs.end(),
                                      [](const auto& used) { return used.second->loads > 1; }) ||
                          has_fences(FenceState::Active);
    EXPECT_TRUE(may_wait) << "a healthy load is held up";
    if (is_cancelled_) {
      EXPECT_TRUE(world_.simulator.is_working_for(*job_)) << "a cancelled load waits for another's reads";
    }
    return true;
  }

  void cancel() {
    excuses_.insert(ErrorCode::Cancelled);
    if (job_ == nullptr) return;
    is_cancelled_ = true;
    job_->status().cancel();
  }

 private:
  enum class Access { None, Started, Ended, Failed };

  std::vector<int> make_dma_bufs() {
    std::vector<int> fds(world_.dice.among<size_t>({0, 0, 1, 3}));
    size_t number = world_.dice.between(0, 2);
    for (int& fd : fds) {
      SimulatedDmaBuf& dma_buf = world_.dma_buf(number++ % 3);
      fd = own_descriptors_.emplace_back(dup(dma_buf.write_end.get())).get();
      dma_bufs_[fd] = &dma_buf;
      world_.syncs[fd] = [this, fd](Sync edge) { return on_sync(fd, edge); };
    }
    return fds;
  }

  bool never_reads_directly() const {
    return options_.cache == Cache::Buffered || options_.cache == Cache::Keep;
  }

  void add_mappings() {
    for (size_t file = 0; file < world_.files.size(); ++file) {
      if (world_.dice.one_in(3)) continue;
      Buffer& mapping = mappings_.emplace_back(imaginary_mapping(world_.files[file].file));
      batch_.add_mapped(world_.dice, world_.files, file, mapping);
    }
  }

  // All of it, or a part here and there, so that a chunk may be refused when it is half read.
  void make_memory_unpinnable() {
    const Bytes arena = batch_.arena.bytes();
    std::vector<Bytes>& unpinnable = world_.simulator.faults.unpinnable;
    if (world_.dice.one_in(2)) return unpinnable.push_back(arena);
    for (size_t at = 0; at + 4096 <= arena.size(); at += 4096) {
      if (world_.dice.one_in(4)) unpinnable.push_back(arena.subspan(at, 4096));
    }
  }

  static bool is_empty(const RandomBatch::Wanted& read) { return read.length * read.count == 0; }

  std::map<int, SimulatedDmaBuf*> used_dma_bufs() const {
    std::map<int, SimulatedDmaBuf*> used;
    for (const RandomBatch::Wanted& read : batch_.wanted) {
      if (read.dma_buf && !is_empty(read)) used[*read.dma_buf] = dma_bufs_.at(*read.dma_buf);
    }
    return used;
  }

  // Whether any of the fences that it waits for has this state, or all of them.
  bool has_fences(FenceState state, bool all = false) const {
    const auto count = std::count_if(options_.wait_for.begin(), options_.wait_for.end(),
                                     [&](const Fence& fence) { return fence.state() == state; });
    return all ? count == std::ssize(options_.wait_for) : count > 0;
  }

  bool has_begun_reading() const {
    const auto& log = world_.simulator.log;
    return std::any_of(log.begin(), log.end(), [&](const auto& read) { return read.job == job_; });
  }

  int on_sync(int fd, Sync edge) {
    EXPECT_EQ(accesses_[fd], edge == Sync::Start ? Access::None : Access::Started);
    EXPECT_TRUE(edge == Sync::End || batch_.arena.untouched());
    SimulatedDmaBuf& dma_buf = *dma_bufs_.at(fd);
    EXPECT_FALSE(dma_buf.used_by_a_device);
    EXPECT_EQ(dma_buf.accessed, edge == Sync::End) << "two loads have one dma-buf";
    if (world_.dice.one_in(5)) return EINTR;
    if (edge == Sync::End) at_close_[fd] = bytes_in(fd);
    accesses_[fd] = world_.dice.one_in(30) ? Access::Failed
                    : edge == Sync::Start  ? Access::Started
                                           : Access::Ended;
    dma_buf.accessed = accesses_[fd] == Access::Started;
    if (accesses_[fd] != Access::Failed) return 0;
    excuses_.insert(ErrorCode::Io);
    planted_ = true;
    return EIO;
  }

  std::string bytes_in(int dma_buf) const {
    std::string bytes;
    for (const RandomBatch::Wanted& read : batch_.wanted) {
      const auto* start = reinterpret_cast<const char*>(batch_.arena.bytes().data() + read.position);
      if (read.dma_buf == dma_buf) bytes.append(start, read.length * read.count);
    }
    return bytes;
  }

  // The code that the sink and the observer fail with, which the engine never uses.
  Error planted() {
    planted_ = true;
    return {ErrorCode::PermissionDenied, "planted"};
  }

  void set_up_sink() {
    Dice& dice = world_.dice;
    sink_.memory = {batch_.arena.data(), RandomBatch::kArenaBytes};
    if (dice.one_in(3)) {
      // Every sink lends the same memory, as one that is shared carelessly would.
      sink_.lent = {world_.lent.data(), dice.between(1, world_.lent.bytes().size())};
    }
    if (dice.one_in(30)) sink_.begin_result = Error(ErrorCode::PermissionDenied, "planted");
    if (dice.one_in(30)) sink_.finish_result = Error(ErrorCode::PermissionDenied, "planted");
    sink_.on_write = [this, flaky = dice.one_in(10)](Sink::Chunk chunk, const Sink::Done& done) {
      const auto complete = [=, this] {
        sink_.complete(chunk, done, flaky && world_.dice.one_in(5) ? planted() : Result<void>());
      };
      world_.dice.one_in(2) ? complete() : world_.simulator.later(complete);
    };
  }

  void set_up_observer() {
    options_.observer = &observer_;
    observer_.on_chunk = [this, flaky = world_.dice.one_in(10)](Observer::Chunk chunk) -> Result<void> {
      const RandomBatch::Wanted& read = batch_.wanted.at(chunk.read);
      const size_t offset = read.base + chunk.offset;
      EXPECT_TRUE(
          same_bytes({chunk.data, chunk.size}, world_.files[read.file].content.subspan(offset, chunk.size)));
      const auto first_naming =
          std::find_if(batch_.wanted.begin(), batch_.wanted.end(),
                       [&](const auto& other) { return other.file == read.file && !is_empty(other); });
      const std::pair<size_t, size_t> place(first_naming - batch_.wanted.begin(), offset);
      EXPECT_GE(place, std::exchange(observed_place_, place)) << "out of file order";
      observed_bytes_ += chunk.size;
      return flaky && world_.dice.one_in(5) ? planted() : Result<void>();
    };
    observer_.on_finish = [this]() -> Result<void> {
      EXPECT_EQ(observed_bytes_, batch_.bytes);
      ++verdicts_;
      return world_.dice.one_in(10) ? planted() : Result<void>();
    };
  }

  void submit() {
    if (world_.is_shut_down) return;
    Dice& dice = world_.dice;
    for (auto left = dice.among<size_t>({0, 0, 0, 1, 3}); left > 0; --left) {
      const std::vector<Fence>& known = world_.fences;
      options_.wait_for.push_back(known.empty() || dice.one_in(3) ? world_.make_fence()
                                                                  : known[dice.between(0, known.size() - 1)]);
    }
    const Result<detail::Job*> job = world_.simulator.submit(batch_.reads, options_);
    if (!job) {
      EXPECT_TRUE(batch_.arena.untouched());
      return check_failure(job.error());
    }
    job_ = *job;
    world_.fences.push_back(detail::Access::make<Fence>(job_->status().fence()));
    for (const auto& [fd, dma_buf] : used_dma_bufs()) ++dma_buf->loads;
    if (dice.one_in(6)) world_.eventually([this] { cancel(); });
  }

  bool callback_failed() const {
    return planted_ || (sink_.begins > 0 && !(sink_.begin_result && sink_.finish_result));
  }

  void check_success(const Report& report) const {
    EXPECT_FALSE(callback_failed());
    EXPECT_TRUE(batch_.has_all());
    EXPECT_EQ(named_.size(), batch_.reads.size());
    EXPECT_EQ(report.bytes, batch_.bytes);
    EXPECT_EQ(report.bytes,
              report.bytes_in_place + report.bytes_staged + report.bytes_buffered + report.bytes_mapped);
    EXPECT_EQ(report.bytes_mapped, batch_.mapped_bytes);
    EXPECT_EQ(job_->status().progress().bytes_done, batch_.bytes);
    EXPECT_EQ(verdicts_, options_.observer != nullptr ? 1 : 0);
    EXPECT_EQ(sink_.finished_complete, sink_.begins > 0);
    for (const Simulator::Submitted& read : world_.simulator.log) {
      if (read.job != job_) continue;
      EXPECT_FALSE(read.direct && never_reads_directly());
      EXPECT_FALSE(!read.direct && options_.cache == Cache::Direct && read.length >= 2U * 16384);
      EXPECT_TRUE(read.on_ring || report.queue == Queue::Pool);
    }
  }

  void check_failure(const Error& error) const {
    EXPECT_TRUE(error.code() == ErrorCode::FenceFailed        ? has_fences(FenceState::Error)
                : error.code() == ErrorCode::PermissionDenied ? callback_failed()
                                                              : excuses_.contains(error.code()))
        << "a plain pread would have worked: " << error.message();
    EXPECT_TRUE(batch_.stayed_inside());
  }

  World& world_;
  MemorySink sink_;
  FunctionObserver observer_;
  std::vector<UniqueFd> own_descriptors_;
  std::map<int, SimulatedDmaBuf*> dma_bufs_;  // By those descriptors.
  std::vector<Buffer> mappings_;
  RandomBatch batch_;
  LoadOptions options_;
  std::set<ErrorCode> excuses_;

  detail::Job* job_ = nullptr;  // From its submission to its end.
  std::set<size_t> named_;
  std::map<int, Access> accesses_;
  std::map<int, std::string> at_close_;
  std::pair<size_t, size_t> observed_place_;
  uint64_t observed_bytes_ = 0;
  int verdicts_ = 0;
  bool planted_ = false;
  bool is_cancelled_ = false;
  bool is_beside_a_stall_ = false;
};

// Loads come in three waves: at the start, while devices stall, and as the stalls end.
void simulate(uint64_t seed, std::map<std::string, size_t>& tally) {
  World world(seed);
  std::list<Client> clients;
  const auto add_clients = [&](size_t fewest, size_t most) {
    for (size_t left = world.dice.between(fewest, most); left > 0; --left) clients.emplace_back(world);
  };
  const auto run = [&] {
    size_t ticks = 0;
    for (bool busy = true; busy && !::testing::Test::HasFailure();) {
      busy = world.simulator.tick();
      for (Client& client : clients) client.check(tally);
      EXPECT_LT(++ticks, 1'000'000U) << "it never ends";
    }
    return std::count_if(clients.begin(), clients.end(), std::mem_fn(&Client::check_during_stall));
  };

  add_clients(1, 3);
  if (run() == 0) return;
  add_clients(1, 2);
  for (Client& client : clients) {
    client.note_that_others_stall();
    if (world.dice.one_in(5)) client.cancel();
  }
  run();
  if (world.simulator.staging_pools_made() > 1) ++tally["left a stalled pool"];
  world.simulator.end_stalls();
  add_clients(0, 1);
  EXPECT_EQ(run(), 0) << "a load is stuck";
}

TEST(Simulation, EveryLoadIsRightOrFailsForACause) {
  const uint64_t first = from_environment("WEIGHTLIFT_FIRST_SEED", 0);
  const uint64_t seeds = from_environment("WEIGHTLIFT_SEEDS", 2000);
  std::map<std::string, size_t> tally;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    simulate(seed, tally);
  }
  // The seeds must keep reaching every kind of ending.
  for (const char* ending : {"clean", "fell back", "cancelled", "failed", "waited", "mapped",
                             "passed a stall", "left a stalled pool"})
    EXPECT_GE(tally[ending], seeds / 200) << ending;
}

}  // namespace
}  // namespace weightlift::testing
