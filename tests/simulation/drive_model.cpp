#include "simulation/drive_model.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "api/settings.h"
#include "base/access.h"
#include "simulation/imaginary_file.h"
#include "support/fixtures.h"

namespace weightlift::testing {

using detail::Event;
using detail::Transfer;

// Takes the time that a prefault or a copy would, and does neither. It runs a job's own tasks.
class DriveModel::Cores final : public detail::Helpers {
 public:
  Cores(DriveModel& model, detail::Mailbox<Event>& events) : model_(model), events_(events) {}

  void post(detail::Task& task) override {
    const Hardware& machine = model_.hardware;
    double done = model_.now_;
    if (const Transfer* transfer = task.done.transfer) {
      const bool copies = transfer->state() == Transfer::State::Copying;
      done = model_.on_a_core(copies ? static_cast<double>(transfer->chunk().length) / machine.copy_speed
                                     : static_cast<double>(transfer->prefault().memory.size()) /
                                           machine.fault_speed);
    } else {
      task.run();
      done += std::exchange(model_.timed_seconds_, 0);
    }
    model_.events_.emplace(done + machine.wake_up, [this, &task] { events_.post(task.done); });
  }
  void flush() override {}
  bool withdraw(detail::Task& /*task*/) override { return false; }
  bool release_if_idle() override { return false; }

 private:
  DriveModel& model_;
  detail::Mailbox<Event>& events_;
};

DriveModel::DriveModel(const Hardware& machine, const Options& options)
    : hardware(machine),
      limits_(must(detail::limits_for(options, machine.cores))),
      cores_free_at_(limits_.cores) {
  scheduler_.emplace(limits_, static_cast<Platform&>(*this), doorbell_,
                     must(make_staging(limits_.staging_bytes, limits_.chunk_bytes)));
}

detail::Time DriveModel::now() const {
  return detail::Time(std::chrono::round<detail::Time::duration>(std::chrono::duration<double>(now_)));
}

std::unique_ptr<detail::Helpers> DriveModel::make_helpers(const char* /*thread_name*/, uint32_t /*threads*/,
                                                          detail::Mailbox<Event>& events) {
  return std::make_unique<Cores>(*this, events);
}

std::unique_ptr<detail::CacheProbe> DriveModel::open_probe(const detail::OpenFile& file, int /*fd*/,
                                                           uint64_t /*begin*/, uint64_t /*end*/) const {
  return imaginary_probe(0, cached_bytes_.at(&file));
}

File DriveModel::add_file(uint64_t size, uint64_t cached_bytes) {
  File file = imaginary_file(files_made_++, size);
  detail::OpenFile& open = *detail::Access::open_file(file);
  open.storage.seeks = hardware.known_seeks;
  open.storage.is_remote = hardware.is_remote;
  cached_bytes_[&open] = cached_bytes;
  return file;
}

// Its buffered descriptors are those of an empty memfd, since they must be real to be opened again.
File DriveModel::add_mounted_file(uint64_t size, bool is_bare) {
  const File memfd = must(File::adopt(UniqueFd(memfd_create("model", MFD_CLOEXEC)), {.reopen = !is_bare}));
  const std::shared_ptr<detail::OpenFile>& open = detail::Access::open_file(memfd);
  open->size = size;
  open->storage = {
      .seeks = is_bare ? detail::Seeks::Unknown : hardware.known_seeks, .is_fuse = true, .is_remote = true};
  if (!is_bare) open->own.direct = detail::Access::open_file(imaginary_file(files_made_++, size))->own.direct;
  cached_bytes_[open.get()] = 0;
  streams_.clear();  // An earlier file's descriptors may have been closed.
  return detail::Access::make<File>(open, uint64_t{0}, size);
}

std::optional<detail::Duration> DriveModel::time_read(int fd, uint64_t offset, uint64_t block) const {
  const bool in_order =
      hardware.stream_bandwidth > 0 && std::exchange(streams_[fd].offset, offset + block) == offset;
  const double seconds = (in_order ? hardware.wake_up : hardware.latency + hardware.seek) +
                         (std::exchange(has_stalled_, true) ? 0 : hardware.first_stall);
  timed_seconds_ += seconds;
  return std::chrono::round<detail::Duration>(std::chrono::duration<double>(seconds));
}

void DriveModel::submit_at(double at, const std::vector<Read>& reads, const LoadOptions& options,
                           double& ended) {
  events_.emplace(now_ + at, [this, reads, options, &ended] {
    pending_.push_back({must(scheduler_->submit(reads, options)), now_, &ended});
  });
}

void DriveModel::run() {
  while (!events_.empty()) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
    scheduler_->step();
    std::erase_if(pending_, [&](const Pending& load) {
      *load.ended = now_ - load.started;
      if (load.job->status().fence()->wait({}) != FenceState::Signaled) return false;
      last_report_ = *load.job->status().outcome();
      return true;
    });
  }
  EXPECT_TRUE(pending_.empty()) << "a load failed or is stuck";
}

double DriveModel::speed_of(const std::vector<Read>& reads, const LoadOptions& options) {
  double seconds = 0;
  submit_at(0, reads, options, seconds);
  run();
  uint64_t bytes = 0;
  for (const Read& read : reads) bytes += read.length * read.repeat.count;
  return static_cast<double>(bytes) / seconds;
}

void DriveModel::submit(detail::Request& request) {
  request.result = static_cast<int32_t>(request.length);
  if (static_cast<Transfer&>(request).cached()) {
    const double done =
        on_a_core(request.length / hardware.copy_speed + request.length / hardware.fault_speed);
    events_.emplace(done + hardware.wake_up, [this, &request] { completed_.push(request); });
    return;
  }
  tally.buffered_bytes += request.direct ? 0 : request.length;
  tally.largest_request = std::max<uint64_t>(tally.largest_request, request.length);
  tally.most_reads_in_flight = std::max(tally.most_reads_in_flight, ++reads_in_flight_);
  tally.most_bytes_in_flight = std::max(tally.most_bytes_in_flight, bytes_in_flight_ += request.length);
  const double done = hardware.stream_bandwidth > 0 ? on_the_mount(request) : on_the_drive(request);
  events_.emplace(done + hardware.wake_up, [this, &request] { complete(request); });
}

void DriveModel::complete(detail::Request& request) {
  --reads_in_flight_;
  bytes_in_flight_ -= request.length;
  unannounced_.push_back(&request);
  if (hardware.completes_together && reads_in_flight_ > 0) return;
  for (detail::Request* done : std::exchange(unannounced_, {})) completed_.push(*done);
}

double DriveModel::on_the_drive(const detail::Request& request) {
  double start = now_;
  if (hardware.requests_per_second > 0) {
    const double request_bytes = request.direct && !hardware.has_huge_pages ? 512 << 10 : 4 << 20;
    if (now_ >= cap_period_ + 0.1) std::tie(cap_period_, requests_in_period_) = std::pair(now_, 0);
    for (requests_in_period_ += std::ceil(request.length / request_bytes);
         requests_in_period_ > hardware.requests_per_second / 10; cap_period_ += 0.1) {
      requests_in_period_ -= hardware.requests_per_second / 10;
    }
    start = std::max(start, cap_period_);
  }
  const int file = request.fd / 2;
  const bool seeks =
      std::exchange(head_, {file, request.offset + request.length}) != std::pair(file, request.offset);
  tally.seeks += seeks ? 1 : 0;
  drive_free_at_ = std::max(drive_free_at_, start + hardware.latency) + (seeks ? hardware.seek : 0) +
                   request.length / hardware.bandwidth;
  // Readahead fetches 2 MiB for each round trip.
  return drive_free_at_ +
         (request.direct ? 0 : std::floor(request.length / double{2 << 20}) * hardware.latency);
}

// The kernel passes a read on in pieces of 128 KiB. Those of two reads on one descriptor alternate.
double DriveModel::on_the_mount(const detail::Request& request) {
  Stream& stream = streams_[request.fd];
  const bool in_order = std::exchange(stream.offset, request.offset + request.length) == request.offset;
  const size_t seeks = stream.free_at > now_ ? 1 + (request.length >> 17U) : in_order ? 0 : 1;
  tally.seeks += seeks;
  const double speed = hardware.stream_bandwidth / (reads_in_flight_ > hardware.most_streams ? 3 : 1);
  return stream.free_at = std::max(stream.free_at, now_) + static_cast<double>(seeks) * hardware.latency +
                          request.length / speed;
}

double DriveModel::on_a_core(double seconds) {
  double& free_at = *std::min_element(cores_free_at_.begin(), cores_free_at_.end());
  return free_at = std::max(free_at, now_ + hardware.wake_up) + seconds;
}

}  // namespace weightlift::testing
