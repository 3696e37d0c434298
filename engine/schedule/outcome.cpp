#include "schedule/outcome.h"

namespace weightlift::detail {

void Outcome::read_started(const Chunk& chunk) {
  BusyTime& busy = chunk.edge ? edges_ : blocks_;
  if (busy.reads++ == 0) busy.since = clock_.now();
}

void Outcome::read_ended(const Chunk& chunk, uint64_t bytes_read) {
  BusyTime& busy = chunk.edge ? edges_ : blocks_;
  if (--busy.reads == 0) busy.seconds += seconds_between(busy.since, clock_.now());
  report_.bytes_read += bytes_read;
}

void Outcome::delivered(Route route, uint64_t bytes) {
  (route == Route::InPlace  ? report_.bytes_in_place
   : route == Route::Staged ? report_.bytes_staged
                            : report_.bytes_buffered) += bytes;
}

Result<Report> Outcome::conclude() {
  if (failed()) return result_.error();
  report_.bytes = report_.bytes_in_place + report_.bytes_staged + report_.bytes_buffered;
  report_.seconds = seconds_between(submitted_, clock_.now());
  report_.tail_seconds = edges_.seconds;
  report_.block_seconds = blocks_.seconds;
  return std::move(report_);
}

}  // namespace weightlift::detail
