#include "simulation/drive_model.h"

#include <algorithm>

#include "simulation/simulator.h"

namespace weightlift::testing {

using detail::Chore;

DriveModel::DriveModel(const Hardware& hardware)
    : hardware_(hardware),
      settings_(must(detail::Settings::from({}, hardware.cores))),
      staging_memory_(must(Buffer::allocate(settings_.staging_bytes))),
      staging_(staging_memory_.data(), settings_.staging_bytes, settings_.chunk_bytes),
      scheduler_({.ring = this,
                  .mailbox = mailbox_,
                  .send_to_helper = [this](Chore& chore) { help(chore); },
                  .staging = staging_,
                  .settings = settings_}),
      cores_free_at_(settings_.cores) {}

File DriveModel::add_file(uint64_t size, uint64_t cached_bytes) {
  cached_bytes_.push_back(cached_bytes);
  return imaginary_file(cached_bytes_.size() - 1, size);
}

void DriveModel::submit_at(double at, const std::vector<Read>& reads, const LoadOptions& options,
                           double& ended) {
  pending_.push_back({must(detail::Job::create(reads, options, settings_)), now_ + at, &ended});
  detail::Job& job = *pending_.back().job;
  job.is_cached = [this, &job](size_t source, uint64_t /*begin*/, uint64_t end) {
    return end <= cached_bytes_.at(file_of(job.descriptors[source].buffered));
  };
  events_.emplace(now_ + at, [this, &job] { mailbox_.post(job.chore); });
}

void DriveModel::run() {
  while (!events_.empty()) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
    scheduler_.step();
    std::erase_if(pending_, [&](const Pending& load) {
      *load.ended = now_ - load.started;
      return load.job->status->fence()->wait({}) == FenceState::Signaled;
    });
  }
  EXPECT_TRUE(pending_.empty()) << "a load failed or is stuck";
}

double DriveModel::speed_of(const std::vector<Read>& reads) {
  double seconds = 0;
  submit_at(0, reads, {}, seconds);
  const auto bytes = static_cast<double>(pending_.back().job->batch.bytes);
  run();
  return bytes / seconds;
}

void DriveModel::submit(detail::Request& request) {
  double done = 0;
  if (static_cast<detail::Transfer&>(request).cached) {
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

// A copy faults its destination in as it goes.
void DriveModel::help(Chore& chore) {
  const auto bytes = static_cast<double>(chore.transfer->chunk.length);
  const double work =
      bytes / hardware_.fault_speed + (chore.kind == Chore::Kind::Copy ? bytes / hardware_.copy_speed : 0);
  events_.emplace(on_a_core(work) + hardware_.wake_up, [this, &chore] { mailbox_.post(chore); });
}

double DriveModel::on_a_core(double seconds) {
  double& free_at = *std::min_element(cores_free_at_.begin(), cores_free_at_.end());
  return free_at = std::max(free_at, now_ + hardware_.wake_up) + seconds;
}

}  // namespace weightlift::testing
