#pragma once

#include <cstdint>
#include <optional>

#include <weightlift/report.h>

#include "base/clock.h"
#include "file/storage.h"
#include "schedule/limits.h"

namespace weightlift::detail {

// What one device has learned about how to be read. It is told of reads, and answers with numbers; it does no
// I/O and has no clock, so the same reads always teach it the same.
//
// Bytes in flight follow the *pipe*: the device's speed times its quickest answer, which is what it works on
// at once. More than that only waits in its queue. So each read moves the estimate, and nothing is wasted.
//
// The rest is settled by *rounds*, which measure the speed for a tenth of a second or more. A *trial* is a
// round with one choice changed, which is undone unless it pays. After one that fails, the next comes twenty
// times as long later, and then ever more rarely.
class Tuner {
 public:
  // A read that isn't from the page cache.
  struct Read {
    Time since;
    uint64_t length = 0;
    uint64_t in_flight = 0;  // With this read: bytes, or if it is streamed, streams.
    bool streamed = false;
    uint32_t epoch = 0;  // Set by read_started().
  };

  static constexpr uint32_t kMostStreams = 16;

  // `limits` must outlive it.
  explicit Tuner(const Limits& limits) : limits_(limits) {}

  // Takes in what is known of one of the device's files without reading it.
  void meet(const Storage& storage);
  // Whether test_seeks() would be worth its time. A load that `is_large` is worth it by itself.
  bool wants_seek_test(bool is_large) const;
  void seeks_tested(Seeks seeks);
  // A virtual drive may complete all the reads that it has together, so that none shows how quick it can be.
  // So a local device's pipe counts as empty until one block has been read on its own.
  bool wants_lone_read() const {
    return !is_remote_ && !has_had_lone_read_ && limits_.most_bytes_in_flight != 0;
  }
  void lone_read_took(Duration latency);
  // Small pages split direct reads into many requests, so that buffered ones may be faster.
  bool knows_of_huge_pages() const { return has_huge_pages_.has_value(); }
  void set_huge_pages(bool has_them) { has_huge_pages_ = has_them; }

  void read_started(Read& read);
  // `complete` unless it failed or came back short.
  void read_ended(const Read& read, bool complete, Time now);

  // Whether each descriptor must be read strictly in order, one read at a time.
  bool needs_order() const { return seeks_ == Seeks::Unknown || seeks_ == Seeks::Costly; }
  Way way() const { return needs_order() ? Way::Streams : choices_.way; }
  // A clause. `way` may be another than the device's own, if a load was bound to it.
  const char* reason_for(Way way) const;

  uint32_t streams() const { return choices_.streams; }
  uint64_t bytes_in_flight(Priority priority) const;
  uint64_t staged_bytes_in_flight() const;
  uint32_t pool_threads() const;
  // Whether more bytes must be in flight than the usual slots can take.
  bool has_long_pipe() const { return bytes_for_pipe() > limits_.staged_bytes_in_flight; }
  bool wants_large_requests(Priority priority) const;

 private:
  enum class Slowness : uint8_t { None, Seen, Confirmed };
  enum class Trial : uint8_t { None, OtherWay, MoreStreams, FewerStreams, SmallRequests, LongerPipe };
  // All that a trial may change.
  struct Choices {
    Way way = Way::Deep;
    Slowness slowness = Slowness::None;
    uint32_t streams = 1;
    Duration quickest = Duration::max();  // Of the lone read, and of the large direct ones.
  };
  struct Round {
    bool streamed = false;
    uint32_t reads = 0;
    uint64_t bytes = 0;
    uint64_t most_in_flight = 0;
    Duration busy{};
    Duration quickest = Duration::max();
  };

  uint64_t bytes_for_pipe() const;
  bool counts_in_rounds(const Read& read) const;
  void measure_pipe(const Read& read, Duration latency);
  void end_round(const Round& round);
  void judge_trial(const Round& round, double speed);
  void adapt_deep(const Round& round);
  void adapt_streams(const Round& round);
  Choices& begin_trial(Trial trial);
  Choices& change();

  const Limits& limits_;
  Seeks seeks_ = Seeks::Cheap;
  std::optional<Seeks> known_seeks_;  // What the kind of storage says, once a file has been met.
  bool is_remote_ = false;
  bool has_had_lone_read_ = false;
  std::optional<bool> has_huge_pages_;
  Duration streamed_since_test_{};

  Choices choices_;
  double pipe_ = 0;
  Duration quickest_of_any_size_ = Duration::max();
  bool streams_follow_cores_ = false;
  bool has_tried_fewer_streams_ = false;  // From then on, only trials change their number.

  uint32_t epoch_ = 0;  // Counts changes, so that reads from before one stay out of the next round.
  uint32_t reads_in_rounds_ = 0;
  Time busy_since_;
  Round round_;
  double speed_ = 0;  // Of the latest round that wasn't a failed trial.

  Trial trial_ = Trial::None;
  Trial last_failed_ = Trial::None;
  Choices before_trial_;
  uint32_t unfit_rounds_ = 0;  // In this trial: those that were read in the other way.
  uint32_t failures_ = 0;
  Duration until_next_trial_{};  // Of busy time.
};

}  // namespace weightlift::detail
