#pragma once

#include <cstdint>
#include <span>

#include "plan/plan.h"
#include "schedule/limits.h"
#include "schedule/source.h"
#include "schedule/staging_loan.h"
#include "schedule/transfer.h"

namespace weightlift::detail {

// A job's chunks that are waiting to be read. They are cut before they are due, for two reasons.
//
// A direct read faults its pages in while it is being submitted: for a ring, on the scheduler's thread alone,
// and with the drive idle. Cutting ahead gives helpers the time to do that first.
//
// And chunks that are in the page cache need no drive. They wait apart, for threads to copy, and the cutting
// goes on past them, so that the drive has the rest to read meanwhile.
//
// Neighbouring chunks that are buffered form a *stream*, in which each waits until the one before has been
// read: the kernel reads ahead only for such a reader. They are cut far ahead too, so that when the device
// could serve another stream, the longest is split in two.
class Feed {
 public:
  // `batch`, `sources` and `loan` must outlive it.
  Feed(Job& job, const Batch& batch, std::span<Source> sources, const LoadOptions& options,
       const StagingLoan& loan);

  bool all_cut() const { return plan_.done(); }
  // The file of the next chunk to be cut, or null if enough are waiting or none is left.
  Source* source_to_cut() const;
  // Cuts a chunk from source_to_cut(). Returns its new transfer, which the caller must delete in the end, or
  // null if it was joined to the one before.
  Transfer* cut();

  // Whether the latest chunk waits in a stream, so that cutting more may show where to split it.
  bool is_cutting_a_stream() const {
    return last_in_stream_ != nullptr && last_in_stream_ == following_.back();
  }
  // Has a helper fault in the destination of the transfer that cut() has just returned.
  Task& start_prefault(Transfer& transfer, const Prefault& prefault, Priority priority);

  // The transfers that are due, or null. Each stays in the feed until take().
  Transfer* next_copy() const { return cached_.front(); }
  // It has the best route that its file still allows.
  Transfer* next_read();
  void take(Transfer& transfer);
  // Lets the next in its stream be read.
  void on_complete(Transfer& transfer);

  // Takes back a transfer that must be read again. It goes before all that haven't been read yet: if it has
  // lost its slot, it must get another before any later chunk does.
  void put_back(Transfer& transfer);

  template <typename Visit>
  void for_each_prefaulting(const Visit& visit) const {
    for (const Fifo<Transfer>* list : {&planned_, &following_}) {
      for (Transfer* transfer = list->front(); transfer != nullptr;
           transfer = Fifo<Transfer>::after(*transfer)) {
        if (transfer->state() == Transfer::State::Prefaulting) visit(*transfer);
      }
    }
  }

  // Removes and returns any transfer that no helper has, or null.
  Transfer* drop_one();

 private:
  ChunkSizes sizes_for(Source& source) const;
  bool join_stream(Transfer& transfer, const Source& source);
  void split_longest_stream();
  bool join_last_copy(const Chunk& chunk, const Limits& limits);
  Transfer& rerouted(Transfer& transfer);

  Job& job_;
  std::span<Source> sources_;
  bool keeps_order_;
  Priority priority_;
  const StagingLoan& loan_;
  Plan plan_;
  uint64_t next_sequence_ = 0;
  Fifo<Transfer> planned_;  // In order. Some may still be Prefaulting.
  Fifo<Transfer> cached_;   // Plain copies, which wait for no other chunk.
  Fifo<Transfer> retries_;
  // Those that wait in a stream that may be split, by stream and in order. Some may be Prefaulting.
  Fifo<Transfer> following_;
  Transfer* last_in_stream_ = nullptr;  // The latest chunk, if it may have a successor and hasn't been read.
  bool last_was_cached_ = true;
};

}  // namespace weightlift::detail
