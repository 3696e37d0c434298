#include "simulation/drive_model.h"

#include <algorithm>

#include "api/settings.h"
#include "simulation/imaginary_file.h"
#include "support/fixtures.h"

namespace weightlift::testing {

using detail::Event;
using detail::Transfer;

// Takes the time that a prefault or a copy would, and does neither. A copy faults its destination in as it
// goes.
class DriveModel::Cores final : public detail::Helpers {
 public:
  Cores(DriveModel& model, detail::Mailbox<Event>& events) : model_(model), events_(events) {}

  void post(detail::Task& task) override {
    const Hardware& hardware = model_.hardware_;
    const Transfer& transfer = *task.done.transfer;
    const auto bytes = static_cast<double>(transfer.chunk().length);
    const double work = bytes / hardware.fault_speed +
                        (transfer.state() == Transfer::State::Copying ? bytes / hardware.copy_speed : 0);
    model_.events_.emplace(model_.on_a_core(work) + hardware.wake_up,
                           [this, &task] { events_.post(task.done); });
  }
  bool withdraw(detail::Task& /*task*/) override { return false; }
  bool release_if_idle() override { return false; }

 private:
  DriveModel& model_;
  detail::Mailbox<Event>& events_;
};

DriveModel::DriveModel(const Hardware& hardware)
    : hardware_(hardware),
      limits_(must(detail::limits_for({}, hardware.cores))),
      cores_free_at_(limits_.cores) {
  scheduler_.emplace(limits_, static_cast<Platform&>(*this), doorbell_,
                     must(make_staging(limits_.staging_bytes, limits_.chunk_bytes)));
}

detail::Time DriveModel::now() const {
  return detail::Time(std::chrono::round<detail::Time::duration>(std::chrono::duration<double>(now_)));
}

std::unique_ptr<detail::Helpers> DriveModel::make_helpers(uint32_t /*threads*/,
                                                          detail::Mailbox<Event>& events) {
  return std::make_unique<Cores>(*this, events);
}

std::unique_ptr<detail::CacheProbe> DriveModel::open_probe(const detail::OpenFile& /*file*/, int fd,
                                                           uint64_t /*begin*/, uint64_t /*end*/) const {
  return imaginary_probe(0, cached_bytes_.at(file_of(fd)));
}

File DriveModel::add_file(uint64_t size, uint64_t cached_bytes) {
  cached_bytes_.push_back(cached_bytes);
  return imaginary_file(cached_bytes_.size() - 1, size);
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
      return load.job->status().fence()->wait({}) == FenceState::Signaled;
    });
  }
  EXPECT_TRUE(pending_.empty()) << "a load failed or is stuck";
}

double DriveModel::speed_of(const std::vector<Read>& reads) {
  double seconds = 0;
  submit_at(0, reads, {}, seconds);
  run();
  uint64_t bytes = 0;
  for (const Read& read : reads) bytes += read.length * read.repeat.count;
  return static_cast<double>(bytes) / seconds;
}

void DriveModel::submit(detail::Request& request) {
  double done = 0;
  if (static_cast<Transfer&>(request).cached()) {
    done = on_a_core(request.length / hardware_.copy_speed + request.length / hardware_.fault_speed);
  } else {
    const int file = static_cast<int>(file_of(request.fd));
    const bool seeks =
        std::exchange(head_, {file, request.offset + request.length}) != std::pair(file, request.offset);
    seeks_ += seeks ? 1 : 0;
    done = drive_free_at_ = std::max(drive_free_at_, now_ + hardware_.latency) +
                            (seeks ? hardware_.seek : 0) + request.length / hardware_.bandwidth;
  }
  request.result = static_cast<int32_t>(request.length);
  events_.emplace(done + hardware_.wake_up, [this, &request] { completed_.push(request); });
}

double DriveModel::on_a_core(double seconds) {
  double& free_at = *std::min_element(cores_free_at_.begin(), cores_free_at_.end());
  return free_at = std::max(free_at, now_ + hardware_.wake_up) + seconds;
}

}  // namespace weightlift::testing
