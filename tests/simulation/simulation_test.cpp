// The scheduler under random loads, faults and cancels. WEIGHTLIFT_SEEDS and WEIGHTLIFT_FIRST_SEED choose
// the seeds; each one replays exactly.

#include <algorithm>
#include <cerrno>
#include <list>
#include <map>
#include <set>

#include "simulation/simulator.h"
#include "support/callbacks.h"
#include "support/ioctl_hook.h"

namespace weightlift::testing {
namespace {

// One seed's machine: its queues, its files and what is wrong with them.
struct World {
  explicit World(uint64_t seed) : dice(seed) {
    simulator.faults.hiccup_one_in = dice.among<size_t>({0, 3, 20});
    if (queue != Queue::Pool && dice.one_in(6)) {
      if (dice.one_in(2)) {
        simulator.faults.ring_breaks_after = dice.between(0, 20);
      } else {
        simulator.faults.ring_reads_fail = dice.among({EPERM, EOPNOTSUPP, ECANCELED, EIO});
      }
      if (queue == Queue::Uring) excuses.insert({ErrorCode::Unsupported, ErrorCode::Io});
    }
    for (size_t left = dice.between(1, 3); left > 0; --left) add_file();
  }

  void add_file() {
    const size_t size = dice.between(1, dice.among<size_t>({5000, 400'000, 400'000}));
    SimulatedFile file{.content = random_bytes(size, static_cast<unsigned>(files.size()))};
    if (settings.chunk_bytes % 16384 == 0 && dice.one_in(4)) file.block = 16384;
    const size_t fault = dice.between(0, 15);
    direct_may_fail |= fault <= 3 || simulator.faults.hiccup_one_in != 0;
    if (fault == 0) file.has_direct = false;
    if (fault == 1) file.direct_error = dice.among({EINVAL, EINVAL, EIO, EFAULT});
    if (fault == 2) file.direct_reads_nothing = true;
    if (fault == 3 || fault == 4) file.longest_reply = dice.between(900, 9000);
    if (fault == 4 || fault == 5) file.checks_alignment = false;
    if (fault == 5) file.has_buffered = false;
    if (fault == 6) file.bad_offset = dice.between(0, size - 1);
    if (fault == 7) file.shrunk_to = dice.between(0, size - 1);
    if (fault == 6) excuses.insert(ErrorCode::Io);
    if (fault == 7) excuses.insert(ErrorCode::Truncated);
    if (dice.one_in(3)) {
      file.cached_from = dice.between(0, size / 2);
      file.cached_to = dice.between(size / 2, size + size / 2);
    }
    buffered_may_fail |= !file.has_buffered;
    files.push_back(simulator.add_file(file));
  }

  static detail::Settings draw_settings(Dice& dice) {
    const size_t chunk = dice.among<size_t>({4096, 16384, 32768, 131'072, 262'144});
    return {chunk,
            dice.among<uint32_t>({1, 2, 8, 32}),
            1,
            chunk * dice.between(2, 6),
            dice.among<uint32_t>({1, 4}),
            dice.among<uint64_t>({2 * chunk, UINT64_MAX}),
            dice.among<uint64_t>({chunk / 2, chunk}),
            dice.among<uint64_t>({chunk, UINT64_MAX}),
            dice.among<uint64_t>({0, 4 * chunk})};
  }

  Dice dice;
  Queue queue = dice.among({Queue::Auto, Queue::Auto, Queue::Uring, Queue::Pool});
  detail::Settings settings = draw_settings(dice);
  Simulator simulator{dice, queue, settings};
  std::vector<KnownFile> files;
  std::vector<std::byte> lent = std::vector<std::byte>(4 * settings.chunk_bytes);
  std::set<ErrorCode> excuses;  // The only failures that any load here may have.
  bool direct_may_fail = false;
  bool buffered_may_fail = false;
  std::map<int, std::function<int(Sync)>> dma_bufs;  // By their imaginary descriptors.
  IoctlHook hook{dma_buf_syncs([this](int fd, Sync edge) { return dma_bufs.at(fd)(edge); })};
};

// One load, and all that must hold for it.
class Client {
 public:
  explicit Client(World& world)
      : world_(world),
        batch_(world.dice, world.files, world.dice.one_in(3) ? &sink_ : nullptr, make_dma_bufs()),
        excuses_(world.excuses) {
    Dice& dice = world.dice;
    options_.cache = dice.among({Cache::Auto, Cache::Auto, Cache::Auto, Cache::Direct, Cache::Buffered});
    options_.priority = dice.among({Priority::Low, Priority::Normal, Priority::High});
    if (options_.cache == Cache::Direct && world.direct_may_fail) {
      excuses_.insert({ErrorCode::Unsupported, ErrorCode::Io, ErrorCode::Truncated});
    }
    if (options_.cache == Cache::Buffered && world.buffered_may_fail) excuses_.insert(ErrorCode::Unsupported);
    if (dice.one_in(4)) world.simulator.faults.unpinnable.push_back(batch_.arena.bytes());
    set_up_sink();
    if (dice.one_in(4)) {
      set_up_observer();
    } else {
      options_.order = dice.among({Order::File, Order::Given});
    }
    world.simulator.later([this] { submit(); });
  }

  // Called after every tick.
  void check(std::map<std::string, size_t>& tally) {
    if (job_ == nullptr || ended_) return;
    Next next;
    while ((next = job_->status->next({})).kind == Next::Kind::Ready) {
      EXPECT_TRUE(named_.insert(next.index).second) << "read " << next.index << " was named twice";
      EXPECT_TRUE(batch_.has_read(next.index)) << "read " << next.index << " was named early";
      const RandomBatch::Wanted& read = batch_.wanted[next.index];
      EXPECT_TRUE(!read.dma_buf || read.length * read.count == 0 ||
                  brackets_[*read.dma_buf] == Access::Ended);
    }
    const FenceState state = job_->status->fence()->wait({});
    ASSERT_EQ(next.kind == Next::Kind::End, state != FenceState::Active);
    if (state == FenceState::Active) return;

    ended_ = true;
    EXPECT_FALSE(world_.simulator.is_working_for(*job_)) << "the fence moved before the load had drained";
    for (const auto& [fd, access] : brackets_)
      EXPECT_NE(access, Access::Started) << "a bracket was left open";
    for (const auto& [fd, bytes] : at_close_)
      EXPECT_TRUE(bytes == bytes_in(fd)) << "written after its bracket";
    EXPECT_EQ(sink_.finishes, sink_.begin_result ? sink_.begins.load() : 0);
    const Result<Report>& outcome = job_->status->outcome();
    EXPECT_EQ(state, outcome ? FenceState::Signaled : FenceState::Error);
    if (outcome) {
      check_success(*outcome);
      ++tally[outcome->fallbacks.empty() ? "clean" : "fell back"];
    } else {
      check_failure(outcome.error());
      ++tally[outcome.error().code() == ErrorCode::Cancelled ? "cancelled" : "failed"];
    }
  }

 private:
  enum class Access { None, Started, Ended, Failed };

  std::vector<int> make_dma_bufs() {
    std::vector<int> fds(world_.dice.among<size_t>({0, 0, 1, 3}));
    for (int& fd : fds) {
      fd = 1000 + static_cast<int>(world_.dma_bufs.size());
      world_.dma_bufs[fd] = [this, fd](Sync edge) { return on_sync(fd, edge); };
    }
    return fds;
  }

  int on_sync(int fd, Sync edge) {
    EXPECT_EQ(brackets_[fd], edge == Sync::Start ? Access::None : Access::Started);
    EXPECT_TRUE(edge == Sync::End || batch_.arena.untouched());
    if (world_.dice.one_in(5)) return EINTR;
    if (edge == Sync::End) at_close_[fd] = bytes_in(fd);
    brackets_[fd] = world_.dice.one_in(30) ? Access::Failed
                    : edge == Sync::Start  ? Access::Started
                                           : Access::Ended;
    if (brackets_[fd] != Access::Failed) return 0;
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
      sink_.lent = {world_.lent.data(), dice.between(1, world_.lent.size())};
      if (dice.one_in(3)) world_.simulator.faults.unpinnable.emplace_back(world_.lent);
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
      const auto first_naming = std::find_if(
          batch_.wanted.begin(), batch_.wanted.end(),
          [&](const auto& other) { return other.file == read.file && other.length * other.count > 0; });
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
    const Result<detail::Job*> job = world_.simulator.submit(batch_.reads, options_);
    if (!job) {
      EXPECT_TRUE(batch_.arena.untouched());
      return check_failure(job.error());
    }
    job_ = *job;
    if (world_.dice.one_in(5)) cancel_after(world_.dice.between(0, 6));
  }

  void cancel_after(size_t events) {
    excuses_.insert(ErrorCode::Cancelled);
    world_.simulator.later(
        [=, this] { events == 0 ? job_->cancel_requested.store(true) : cancel_after(events - 1); });
  }

  bool callback_failed() const {
    return planted_ || (sink_.begins > 0 && !(sink_.begin_result && sink_.finish_result));
  }

  void check_success(const Report& report) const {
    EXPECT_FALSE(callback_failed());
    EXPECT_TRUE(batch_.has_all());
    EXPECT_EQ(named_.size(), batch_.reads.size());
    EXPECT_EQ(report.bytes, batch_.bytes);
    EXPECT_EQ(report.bytes, report.bytes_in_place + report.bytes_staged + report.bytes_buffered);
    EXPECT_EQ(job_->status->progress().bytes_done, batch_.bytes);
    EXPECT_EQ(verdicts_, options_.observer != nullptr ? 1 : 0);
    EXPECT_EQ(sink_.finished_complete, sink_.begins > 0);
    for (const Simulator::Submitted& read : world_.simulator.log) {
      if (read.job != job_) continue;
      EXPECT_FALSE(read.direct && options_.cache == Cache::Buffered);
      EXPECT_FALSE(!read.direct && options_.cache == Cache::Direct && read.length >= 2U * 16384);
      EXPECT_TRUE(read.on_ring || report.queue == Queue::Pool);
    }
  }

  void check_failure(const Error& error) const {
    EXPECT_TRUE(error.code() == ErrorCode::PermissionDenied ? callback_failed()
                                                            : excuses_.contains(error.code()))
        << "a plain pread would have worked: " << error.message();
    EXPECT_TRUE(batch_.stayed_inside());
  }

  World& world_;
  MemorySink sink_;
  FunctionObserver observer_;
  RandomBatch batch_;
  LoadOptions options_;
  std::set<ErrorCode> excuses_;

  detail::Job* job_ = nullptr;
  std::set<size_t> named_;
  std::map<int, Access> brackets_;
  std::map<int, std::string> at_close_;
  std::pair<size_t, size_t> observed_place_;
  uint64_t observed_bytes_ = 0;
  int verdicts_ = 0;
  bool planted_ = false;
  bool ended_ = false;
};

TEST(Simulation, EveryLoadIsRightOrFailsForACause) {
  const uint64_t first = from_environment("WEIGHTLIFT_FIRST_SEED", 0);
  const uint64_t seeds = from_environment("WEIGHTLIFT_SEEDS", 2000);
  std::map<std::string, size_t> tally;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    World world(seed);
    std::list<Client> clients;
    for (size_t left = world.dice.between(1, 3); left > 0; --left) clients.emplace_back(world);
    size_t ticks = 0;
    for (bool busy = true; busy;) {
      busy = world.simulator.tick();
      for (Client& client : clients) client.check(tally);
      ASSERT_LT(++ticks, 1'000'000U) << "it never ends";
    }
  }
  // The seeds must keep reaching every kind of ending.
  for (const char* ending : {"clean", "fell back", "cancelled", "failed"})
    EXPECT_GE(tally[ending], seeds / 50) << ending;
}

}  // namespace
}  // namespace weightlift::testing
