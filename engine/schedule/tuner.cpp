#include "schedule/tuner.h"

#include <algorithm>
#include <utility>

namespace weightlift::detail {
namespace {

using namespace std::chrono_literals;

// A cap on requests lets a burst through in each tenth of a second, so a shorter round could miss it.
constexpr Duration kShortestRound = 100ms;
constexpr int kRoundsBetweenTrials = 20;
// Smaller reads say little about speed.
constexpr uint64_t kSmallestTellingRead = 256 << 10;
// A pipe can be seen to be longer only with more than it in flight. This lets it triple with each round trip.
constexpr double kPipesInFlight = 3;
constexpr Duration kDistant = 2ms;

// In bytes a second. Below the first speed, a cap on requests may be the cause, and larger ones cost nothing.
constexpr double kSlow = 1.5e9;
constexpr double kSlowForSmallPages = 0.6e9;
constexpr double kFasterThanAnyDisk = 0.6e9;  // That rotates, and so is slowed by a second stream.
constexpr double kSpeedOfADisk = 0.3e9;
constexpr double kSpeedOfSeekingAllTheTime = 0.03e9;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void Tuner::meet(const Storage& storage) {
  is_remote_ |= storage.is_remote;
  // A file that came as a bare descriptor knows less than one that came as a path.
  if (known_seeks_ && (known_seeks_ != Seeks::Unknown || storage.seeks == Seeks::Unknown)) return;
  known_seeks_ = seeks_ = storage.seeks;
  if (seeks_ != Seeks::Costly) return;
  // With more, FUSE's default of 12 background requests makes the kernel skip some of its readahead.
  change().streams = std::min(4U, limits_.depth);
  until_next_trial_ = 2 * kRoundsBetweenTrials * kShortestRound;
}

bool Tuner::wants_seek_test(bool is_large) const {
  if (known_seeks_ != Seeks::Unknown) return false;
  if (seeks_ == Seeks::Unknown) return is_large || streamed_since_test_ >= 1s;
  return seeks_ == Seeks::Costly && streamed_since_test_ >= 10s;
}

void Tuner::seeks_tested(Seeks seeks) {
  streamed_since_test_ = {};
  if (seeks == Seeks::Unknown || known_seeks_ != Seeks::Unknown) return;
  seeks_ = seeks;
  // Every read of the test took milliseconds. Starting with a long pipe saves a round trip or two.
  if (seeks == Seeks::Cheap && limits_.most_bytes_in_flight != 0)
    pipe_ = std::max(pipe_, static_cast<double>(limits_.bytes_in_flight) / 2);
}

void Tuner::lone_read_took(Duration latency) {
  has_had_lone_read_ = true;
  choices_.quickest = std::min(choices_.quickest, latency);
}

const char* Tuner::reason_for(Way way) const {
  if (way == Way::Deep) {
    return known_seeks_ == Seeks::Unknown && !needs_order()
               ? "a seek on this mount costs no more than a read in order"
               : "that suits this kind of storage";
  }
  if (seeks_ == Seeks::Unknown)
    return "that is safe on any mount, and this one's seeks haven't been measured";
  if (known_seeks_ == Seeks::Costly) return "this kind of mount is fast only in order";
  if (seeks_ == Seeks::Costly) return "a seek on this mount costs far more than a read in order";
  return choices_.way == Way::Streams ? "without huge pages, direct reads were slower here"
                                      : "the page cache reads ahead only for reads in order";
}

uint64_t Tuner::bytes_for_pipe() const {
  return std::min(static_cast<uint64_t>(kPipesInFlight * pipe_), limits_.most_bytes_in_flight);
}

uint64_t Tuner::bytes_in_flight(Priority priority) const {
  if (priority != Priority::Low || limits_.low_bytes_in_flight == 0)
    return std::max(limits_.bytes_in_flight, bytes_for_pipe());
  const uint64_t request = wants_large_requests(priority) ? limits_.large_chunk_bytes
                           : limits_.low_chunk_bytes != 0 ? limits_.low_chunk_bytes
                                                          : limits_.chunk_bytes;
  return std::max({limits_.low_bytes_in_flight, 2 * request, bytes_for_pipe()});
}

uint64_t Tuner::staged_bytes_in_flight() const {
  const uint64_t three_requests = wants_large_requests(Priority::Normal) ? 3 * limits_.large_chunk_bytes : 0;
  return std::max({limits_.staged_bytes_in_flight, three_requests, bytes_for_pipe()});
}

uint32_t Tuner::pool_threads() const {
  const bool is_distant = quickest_of_any_size_ >= kDistant && quickest_of_any_size_ != Duration::max();
  return is_distant || has_long_pipe() ? std::max(limits_.threads, limits_.distant_threads) : limits_.threads;
}

// A large request stands longer before an urgent read, so for Low loads one slow round isn't reason enough.
bool Tuner::wants_large_requests(Priority priority) const {
  return has_long_pipe() ||
         choices_.slowness >= (priority == Priority::Low ? Slowness::Confirmed : Slowness::Seen);
}

bool Tuner::counts_in_rounds(const Read& read) const {
  return read.streamed || read.length >= std::min<uint64_t>(kSmallestTellingRead, limits_.chunk_bytes / 2);
}

void Tuner::read_started(Read& read) {
  read.epoch = epoch_;
  if (counts_in_rounds(read) && reads_in_rounds_++ == 0) busy_since_ = read.since;
}

void Tuner::read_ended(const Read& read, bool complete, Time now) {
  const Duration latency = std::max(now - read.since, Duration(1));
  if (complete && !read.streamed) quickest_of_any_size_ = std::min(quickest_of_any_size_, latency);
  if (!counts_in_rounds(read)) return;
  --reads_in_rounds_;
  const Duration busy = now - std::exchange(busy_since_, now);
  until_next_trial_ = std::max(until_next_trial_ - busy, Duration());
  if (read.streamed) streamed_since_test_ += busy;
  if (complete && !read.streamed) measure_pipe(read, latency);

  if (complete && read.streamed && !needs_order() && read.length >= limits_.chunk_bytes &&
      choices_.streams == 1 && !has_tried_fewer_streams_ && trial_ == Trial::None && limits_.cores > 1 &&
      static_cast<double>(read.length) > kFasterThanAnyDisk * seconds(latency)) {
    change().streams = std::min(limits_.cores, kMostStreams);  // Copying sets the pace.
    streams_follow_cores_ = true;
  }

  if (read.epoch != epoch_ || read.streamed != round_.streamed) round_ = {.streamed = read.streamed};
  if (read.epoch != epoch_) return;
  ++round_.reads;
  round_.bytes += complete ? read.length : 0;
  round_.most_in_flight = std::max(round_.most_in_flight, read.in_flight);
  round_.busy += busy;
  round_.quickest = std::min(round_.quickest, latency);
  if (round_.busy >= kShortestRound && round_.reads >= 3 * (read.streamed ? choices_.streams : 2))
    end_round(std::exchange(round_, {.streamed = read.streamed}));
}

// By Little's law the device moved `in_flight` bytes in `latency`. A read that had little beside it shows
// only that the pipe is at least so long.
void Tuner::measure_pipe(const Read& read, Duration latency) {
  choices_.quickest = std::min(choices_.quickest, latency);
  if (wants_lone_read()) return;
  const auto in_flight = static_cast<double>(read.in_flight);
  const double pipe = in_flight * seconds(choices_.quickest) / seconds(latency);
  if (pipe > pipe_) {
    pipe_ = pipe;
  } else if (in_flight >= 1.5 * pipe_) {
    pipe_ += (pipe - pipe_) * static_cast<double>(read.length) / in_flight;
  }
}

void Tuner::end_round(const Round& round) {
  const double speed = static_cast<double>(round.bytes) / seconds(round.busy);
  if (trial_ != Trial::None) return judge_trial(round, speed);
  speed_ = speed;
  round.streamed ? adapt_streams(round) : adapt_deep(round);
}

void Tuner::judge_trial(const Round& round, double speed) {
  const bool of_streams = trial_ == Trial::OtherWay
                              ? choices_.way == Way::Streams
                              : trial_ == Trial::MoreStreams || trial_ == Trial::FewerStreams;
  // Chunks that were cut before the trial may take a round or two.
  const bool fits = round.streamed == of_streams;
  if (!fits && ++unfit_rounds_ < 4) return;

  // What a device begins with is best for the page cache and for memory, so going back to it needs no gain.
  const Trial trial = std::exchange(trial_, Trial::None);
  const bool goes_back = trial == Trial::SmallRequests || (trial == Trial::OtherWay && !of_streams);
  if (!fits || speed < (goes_back ? 0.9 : 1.2) * speed_) {
    const Duration quickest = std::min(choices_.quickest, before_trial_.quickest);
    change() = before_trial_;
    choices_.quickest = quickest;
    if (trial == Trial::SmallRequests) choices_.slowness = Slowness::Confirmed;
    last_failed_ = trial;
    until_next_trial_ = round.busy * (kRoundsBetweenTrials << std::min(failures_++, 8U));
    return;
  }
  speed_ = speed;
  failures_ = 0;
  if (trial == Trial::OtherWay && of_streams) until_next_trial_ = 5 * kRoundsBetweenTrials * round.busy;
  if (trial == Trial::MoreStreams || trial == Trial::FewerStreams) adapt_streams(round);
}

void Tuner::adapt_deep(const Round& round) {
  if (round.most_in_flight < 2 * (round.bytes / round.reads))
    return;  // The loads set the pace, not the device.
  if (speed_ < kSpeedOfSeekingAllTheTime && seeks_ == Seeks::Unnoticed) {
    seeks_ = Seeks::Costly;  // The daemon's cache may have answered the test.
    return;
  }
  const bool may_try = until_next_trial_ == Duration();
  if (has_huge_pages_ == false && speed_ < kSlowForSmallPages && choices_.way == Way::Deep && may_try) {
    begin_trial(Trial::OtherWay).way = Way::Streams;
  } else if (speed_ >= kSlow) {
    if (may_try && choices_.slowness != Slowness::None)
      begin_trial(Trial::SmallRequests).slowness = Slowness::None;
  } else if (choices_.slowness == Slowness::None) {
    change().slowness = Slowness::Seen;
    until_next_trial_ =
        std::max(until_next_trial_, is_remote_ ? Duration() : 2 * kRoundsBetweenTrials * kShortestRound);
  } else if (choices_.slowness == Slowness::Seen) {
    choices_.slowness = Slowness::Confirmed;
  } else if (may_try && is_remote_ && round.quickest > std::max(2 * choices_.quickest, kDistant)) {
    // The quickest answer may have come from a cache. If so, the time that reads take now isn't queueing.
    begin_trial(Trial::LongerPipe).quickest = round.quickest;
  }
}

void Tuner::adapt_streams(const Round& round) {
  if (streams_follow_cores_ && speed_ < kSpeedOfADisk) {  // The quick reads had been cached.
    streams_follow_cores_ = false;
    change().streams = 1;
    return;
  }
  if (until_next_trial_ != Duration()) return;
  const uint32_t streams = choices_.streams;
  if (choices_.way == Way::Streams && !needs_order()) {
    begin_trial(Trial::OtherWay).way = Way::Deep;
  } else if (round.most_in_flight < streams) {
    return;  // The loads had no use for them all.
  } else if (streams > 1 && (last_failed_ == Trial::MoreStreams || streams == kMostStreams)) {
    begin_trial(Trial::FewerStreams).streams = streams / 2;
  } else {
    begin_trial(Trial::MoreStreams).streams = std::min(2 * streams, kMostStreams);
  }
}

Tuner::Choices& Tuner::begin_trial(Trial trial) {
  trial_ = trial;
  has_tried_fewer_streams_ |= trial == Trial::FewerStreams;
  before_trial_ = choices_;
  unfit_rounds_ = 0;
  return change();
}

Tuner::Choices& Tuner::change() {
  ++epoch_;
  round_ = {};
  return choices_;
}

}  // namespace weightlift::detail
