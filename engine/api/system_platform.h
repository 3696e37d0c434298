#pragma once

#include <memory>

#include "base/doorbell.h"
#include "schedule/platform.h"

namespace weightlift::detail {

// The real clock, threads, memory and queues.
class SystemPlatform final : public Platform {
 public:
  // `ring` may be null. Completions ring `doorbell`, which must outlive all that this makes.
  SystemPlatform(std::unique_ptr<ReadQueue> ring, bool has_pools, Doorbell& doorbell)
      : ring_(std::move(ring)), has_pools_(has_pools), doorbell_(doorbell) {}

  Time now() const override { return std::chrono::steady_clock::now(); }
  ReadQueue* ring() override { return ring_.get(); }
  bool has_pools() const override { return has_pools_; }
  std::unique_ptr<ReadQueue> make_pool(uint32_t threads) override {
    return make_pool_queue(threads, doorbell_);
  }
  std::unique_ptr<Helpers> make_helpers(const char* thread_name, uint32_t threads,
                                        Mailbox<Event>& events) override;

  Result<std::shared_ptr<StagingPool>> make_staging(size_t size, size_t slot_bytes) override {
    return StagingPool::allocate(size, slot_bytes);
  }
  std::optional<uint64_t> memory_room() const override;
  bool has_huge_pages() const override;
  std::optional<Duration> time_read(int fd, uint64_t offset, uint64_t block) const override;
  std::unique_ptr<CacheProbe> open_probe(const OpenFile& file, int fd, uint64_t begin,
                                         uint64_t end) const override {
    return CacheProbe::open(file, fd, begin, end);
  }

 private:
  std::unique_ptr<ReadQueue> ring_;
  bool has_pools_;
  Doorbell& doorbell_;
};

}  // namespace weightlift::detail
