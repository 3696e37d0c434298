#include "simulation/simulator.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/access.h"
#include "file/open_file.h"
#include "schedule/delivery.h"

namespace weightlift::testing {

using detail::Chore;
using detail::Fifo;
using detail::Job;
using detail::Request;

namespace {

// File n has the descriptors kFirstFd + 2n (buffered) and the next (direct).
constexpr int kFirstFd = 1 << 30;

void forget(std::vector<const Job*>& jobs, const Job* job) {
  jobs.erase(std::find(jobs.begin(), jobs.end(), job));
}

}  // namespace

File imaginary_file(size_t number, uint64_t size) {
  const int fd = kFirstFd + static_cast<int>(2 * number);
  auto open = std::make_shared<detail::OpenFile>();
  open->name = "file" + std::to_string(number);
  open->size = size;
  open->own = {.direct = fd + 1, .buffered = fd};
  open->why_no_direct = "it is simulated so";
  return detail::Access::make<File>(open, uint64_t{0}, size);
}

size_t file_of(int fd) { return static_cast<size_t>((fd - kFirstFd) / 2); }

class Simulator::FakeQueue final : public detail::ReadQueue {
 public:
  FakeQueue(Simulator& simulator, bool is_ring) : simulator_(simulator), is_ring_(is_ring) {}

  void submit(Request& request) override {
    const auto& transfer = static_cast<const detail::Transfer&>(request);
    EXPECT_EQ(failure_, 0) << "a broken queue got a read";
    EXPECT_EQ(request.direct, request.fd % 2 == 1);
    EXPECT_GT(request.length, 0U);
    EXPECT_LE(++simulator_.reads_in_flight_, simulator_.settings_.depth);
    simulator_.at_work_.push_back(transfer.job);
    simulator_.log.push_back({transfer.job, file_of(request.fd), is_ring_, request.direct,
                              transfer.chunk.route == detail::Route::InPlace, request.offset,
                              request.length});
    unsent_.push(request);
  }

  void flush() override {
    while (Request* request = unsent_.pop()) {
      if (is_ring_ && sent_++ == simulator_.faults.ring_breaks_after) failure_ = EPERM;
      simulator_.later([this, request, started = failure_ == 0] {
        request->result = started ? simulator_.read(*request, is_ring_) : -ECANCELED;
        --simulator_.reads_in_flight_;
        forget(simulator_.at_work_, static_cast<const detail::Transfer*>(request)->job);
        completed_.push(*request);
      });
    }
  }

  Fifo<Request> reap() override { return std::exchange(completed_, {}); }
  int failure() const override { return failure_; }

 private:
  Simulator& simulator_;
  bool is_ring_;
  Fifo<Request> unsent_;
  Fifo<Request> completed_;
  size_t sent_ = 0;
  int failure_ = 0;
};

Simulator::Simulator(Dice& dice, Queue queue, const detail::Settings& settings)
    : dice_(dice),
      settings_(settings),
      staging_memory_(settings.staging_bytes),
      staging_(staging_memory_.data(), settings.staging_bytes, settings.chunk_bytes),
      ring_(queue != Queue::Pool ? std::make_unique<FakeQueue>(*this, true) : nullptr),
      pool_(queue != Queue::Uring ? std::make_unique<FakeQueue>(*this, false) : nullptr),
      scheduler_({.ring = ring_.get(),
                  .pool = pool_.get(),
                  .mailbox = mailbox_,
                  .send_to_helper =
                      [this](Chore& chore) {
                        at_work_.push_back(chore.job);
                        later([this, &chore] {
                          forget(at_work_, chore.job);
                          detail::perform(chore, mailbox_);
                        });
                      },
                  .staging = staging_,
                  .settings = settings}) {}

Simulator::~Simulator() {
  EXPECT_TRUE(staging_memory_.holds(staging_memory_.bytes()));
  EXPECT_EQ(staging_.free_slots(), settings_.staging_bytes / settings_.chunk_bytes) << "a slot leaked";
}

KnownFile Simulator::add_file(const SimulatedFile& file) {
  const File made = imaginary_file(files_.size(), file.content.size());
  detail::OpenFile& open = *detail::Access::open_file(made);
  open.block = file.block;
  if (!file.has_direct) open.own.direct = -1;
  if (!file.has_buffered) open.own.buffered = -1;
  files_.push_back(file);
  return {made, file.content};
}

Result<Job*> Simulator::submit(const std::vector<Read>& reads, const LoadOptions& options) {
  auto job = Job::create(reads, options, settings_);
  if (!job) return job.error();
  (*job)->is_cached = [this, &job = **job](size_t source, uint64_t begin, uint64_t end) {
    if (!job.probes[source]) return false;
    const SimulatedFile& file = files_.at(file_of(job.descriptors[source].buffered));
    return begin >= file.cached_from && end <= file.cached_to;
  };
  jobs_.push_back(std::move(*job));
  mailbox_.post(jobs_.back()->chore);
  return jobs_.back().get();
}

bool Simulator::tick() {
  scheduler_.step();
  if (events_.empty() && !scheduler_.has_paused()) {
    EXPECT_TRUE(scheduler_.idle()) << "a load is stuck";
    return false;
  }
  if (events_.empty() || dice_.one_in(4)) scheduler_.resume_paused();
  for (size_t left = dice_.between(1, 3); left > 0 && !events_.empty(); --left) {
    std::swap(events_[dice_.between(0, events_.size() - 1)], events_.back());
    const std::function<void()> event = std::move(events_.back());
    events_.pop_back();
    event();
  }
  return true;
}

Result<Report> Simulator::load(const std::vector<Read>& reads, const LoadOptions& options) {
  const Result<Job*> job = submit(reads, options);
  if (!job) return job.error();
  run();
  return (*job)->status->outcome();
}

bool Simulator::is_working_for(const Job& job) const {
  return std::find(at_work_.begin(), at_work_.end(), &job) != at_work_.end();
}

int32_t Simulator::read(const Request& request, bool on_ring) {
  const SimulatedFile& file = files_.at(file_of(request.fd));
  if (faults.every_read_fails != 0) return -faults.every_read_fails;
  if (on_ring && faults.ring_reads_fail != 0) return -faults.ring_reads_fail;
  const uint64_t size = file.shrunk_to.value_or(file.content.size());
  if (request.offset >= size) return 0;
  if (request.direct) {
    if (file.direct_error != 0 || file.direct_reads_nothing) return -file.direct_error;
    const uint64_t address = detail::address_of(request.address);
    const bool aligned = (request.offset | request.length) % file.block == 0 && address % 4096 == 0;
    if (file.checks_alignment && !aligned) return -EINVAL;
    const auto holds_it = [&](Bytes range) {
      return address - detail::address_of(range.data()) < range.size();
    };
    if (std::any_of(faults.unpinnable.begin(), faults.unpinnable.end(), holds_it)) return -EFAULT;
  }

  const size_t available = static_cast<size_t>(std::min<uint64_t>(request.length, size - request.offset));
  size_t count = std::min(available, file.longest_reply);
  if (faults.hiccup_one_in != 0 && dice_.one_in(faults.hiccup_one_in)) {
    if (dice_.one_in(2)) return -dice_.among({EINTR, EAGAIN});
    count = dice_.between(1, count);
  }
  if (file.bad_offset && *file.bad_offset - request.offset < count) return -EIO;
  // As the kernel does when a direct read crosses the end of the file.
  if (request.direct && available < request.length) std::memset(request.address, 0, request.length);
  std::memcpy(request.address, &file.content[request.offset], count);
  return static_cast<int32_t>(count);
}

}  // namespace weightlift::testing
