#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "schedule/device.h"
#include "schedule/feed.h"
#include "schedule/prefault_policy.h"
#include "schedule/source.h"
#include "schedule/staging_loan.h"

namespace weightlift::detail {

// Gets a job's chunks read. It stands in the devices' lines, starts a read at each turn, and deals with those
// that come back short or fail. It owns every transfer of the job, until retire().
class Reader {
 public:
  // All must outlive it. `copiers` fault pages in.
  struct Parts {
    Job& job;
    const Batch& batch;
    const LoadOptions& options;
    std::span<Source> sources;
    StagingLoan& loan;
    Outcome& outcome;
    Helpers& copiers;
    bool has_pools;
  };
  explicit Reader(const Parts& parts);

  // Whether no transfer is left, and none will be cut.
  bool done() const { return transfers_ == 0 && (feed_.all_cut() || parts_.outcome.failed()); }

  // Brings its places in the devices' lines up to date, which it must do after anything has happened to the
  // job. If the job has failed it leaves them, and drops the transfers that wait.
  void line_up();
  void take_turn(Need need);

  void on_prefaulted(Transfer& transfer);
  // True if the transfer's bytes are all in memory. Then it is the caller's to deliver, and to retire.
  bool on_read(Transfer& transfer);
  // For a read that the ring wouldn't take. Unless `error` is 0, the job leaves the ring.
  void on_refused(Transfer& transfer, int error);
  void on_resumed(Transfer& transfer);

  // Gives back the transfer's slot, and deletes it.
  void retire(Transfer& transfer);

 private:
  Source& source_of(const Transfer& transfer) const { return parts_.sources[transfer.chunk().source]; }
  bool has_callbacks() const { return parts_.options.observer != nullptr || !parts_.batch.sinks.empty(); }

  void line_up_for_reads();
  void line_up_for_drive(const Transfer& transfer);
  bool ask_for_slot(const Transfer& transfer, Turn::Demand& demand);
  size_t& slots_held(const StagingPool* pool);
  void cut_ahead();
  void start(Transfer& transfer, Streams::Choice stream);
  void leave_flight(Transfer& transfer);
  void end_claim(Transfer& transfer);

  void step_down(Transfer& transfer);
  void leave_in_place(Source& source, int error);
  void leave_ring(const char* cause, int error);

  Parts parts_;
  Feed feed_;
  PrefaultPolicy prefaults_;
  Turn cut_turn_;
  Turn copy_turn_;
  Turn read_turn_;
  Transfer* next_read_ = nullptr;  // The one that `read_turn_` is for.

  size_t transfers_ = 0;
  uint64_t staged_bytes_in_flight_ = 0;
  std::array<size_t, 3> slots_held_{};    // Of the engine's: small, usual and large.
  size_t claims_ = 0;                     // Those of them whose reads aren't complete.
  const Device* last_claimer_ = nullptr;  // The device that the latest of those is for.
};

}  // namespace weightlift::detail
