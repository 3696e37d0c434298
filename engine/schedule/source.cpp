#include "schedule/source.h"

#include <cerrno>
#include <utility>
#include <vector>

namespace weightlift::detail {
namespace {

// Under Cache::Auto, checking more zeros than this would be slower than doing without direct reads.
constexpr uint64_t kMostZeros = 4 << 20;

}  // namespace

Source::Source(const Batch& batch, size_t index, const LoadOptions& options, uint64_t chunk_bytes,
               Outcome& outcome)
    : batch_(&batch),
      index_(index),
      file_(batch.files[index].file.get()),
      cache_(options.cache),
      outcome_(&outcome),
      descriptors_(file_->descriptors()),
      routes_{.block = file_->block,
              .direct = cache_ != Cache::Buffered,
              .buffered_edges = descriptors_.buffered >= 0,
              .into_destination = options.observer == nullptr} {
  file_->set_readahead(!routes_.direct);
  refresh_routes();
  if (cache_ == Cache::Buffered && descriptors_.buffered < 0) {
    outcome.fail(
        make_error(ErrorCode::Unsupported, 0,
                   FMT_COMPILE("can't read '{}' through the page cache, because it has O_DIRECT and can't be "
                               "opened again: use the auto cache policy, or a descriptor without that flag"),
                   file_->name));
  } else if (descriptors_.direct < 0) {
    leave_direct(0, file_->why_no_direct);
  } else if (chunk_bytes % file_->block != 0) {
    leave_direct(0, fmt::format(FMT_COMPILE("its blocks have {} bytes: make chunk_bytes a multiple of that"),
                                file_->block));
  }
}

bool Source::lacks_probe() const {
  if (cache_ != Cache::Auto || descriptors_.buffered < 0 || probe_) return false;
  // A range with no whole block is buffered whatever the cache holds, and a probe costs more than reading it.
  const BatchFile& wanted = batch_->files[index_];
  return align_up(wanted.begin, routes_.block) < align_down(wanted.end, routes_.block);
}

void Source::open_probe(const Platform& platform) {
  const BatchFile& wanted = batch_->files[index_];
  if (lacks_probe()) probe_ = platform.open_probe(*file_, descriptors_.buffered, wanted.begin, wanted.end);
}

Task* Source::prepare(const Platform& platform, const std::atomic<bool>& cancelled) {
  prepare_.checks = routes_.direct && file_->direct_in_doubt.load();
  if (!prepare_.checks && !lacks_probe()) return nullptr;
  prepare_.batch = batch_;
  prepare_.index = index_;
  prepare_.descriptors = descriptors_;
  prepare_.probe_opener = lacks_probe() ? &platform : nullptr;
  prepare_.most_zeros = cache_ == Cache::Auto && descriptors_.buffered >= 0 ? kMostZeros : UINT64_MAX;
  prepare_.cancelled = &cancelled;
  return &prepare_;
}

Result<void> Source::PrepareTask::work() {
  const BatchFile& wanted = batch->files[index];
  if (probe_opener != nullptr)
    probe = probe_opener->open_probe(*wanted.file, descriptors.buffered, wanted.begin, wanted.end);
  if (!checks) return {};
  std::vector<Extent> ranges;
  for (const Span& span : batch->spans) {
    if (span.source == index) ranges.push_back({span.offset, span.end() - span.offset});
  }
  check = check_direct_reads(*wanted.file, descriptors, ranges, most_zeros, *cancelled);
  // A check that was cut short has cleared none of the load's reads.
  return cancelled->load() ? Result<void>(detail::cancelled()) : Result<void>();
}

void Source::prepared() {
  if (prepare_.probe) probe_ = std::move(prepare_.probe);
  apply(prepare_.check);
}

void Source::apply(const DirectCheck& check) {
  using Verdict = DirectCheck::Verdict;
  switch (check.verdict) {
    case Verdict::Trusted:
      return file_->direct_in_doubt.store(false);
    case Verdict::Unproven:  // The doubt remains, but all that this load wants has been seen to be right.
      return;
    case Verdict::ManyZeros:
      return leave_direct(0, "its direct reads can't be checked on bytes that are all zeros");
    case Verdict::WrongBytes:
      file_->give_up_direct(kWrongBytes);
      return refresh_routes();
    case Verdict::DirectFailed:
      return leave_direct_or_fail(check.failure, /*direct=*/true, /*well_formed=*/true);
    case Verdict::BufferedFailed:
      if (cache_ == Cache::Direct) return outcome_->fail(read_error(*file_, check.failure));
      return leave_direct(check.failure.error, "its direct reads couldn't be checked");
  }
}

void Source::close_probe() {
  if (probe_ && !probe_->fetched_pages()) probe_.reset();
}

Task* Source::tidy() {
  close_probe();
  tidy_.probe = std::move(probe_);
  return tidy_.probe ? &tidy_ : nullptr;
}

Result<void> Source::TidyTask::work() {
  std::exchange(probe, nullptr)->drop_fetched_pages();
  return {};
}

void Source::refresh_routes() {
  const int error = file_->direct_refusal();
  if (error != 0 && routes_.direct) leave_direct_after(error);
}

void Source::leave_direct_or_fail(const FailedRead& read, bool direct, bool well_formed) {
  const bool may_buffer = cache_ != Cache::Direct && (descriptors_.buffered >= 0 || file_->flag_is_ours());
  if (!direct || !may_buffer) return outcome_->fail(read_error(*file_, read));
  // If a well-formed direct read is invalid, the file will never take one. And where its only descriptor has
  // O_DIRECT from us, the flag must go before anything can be buffered.
  if ((well_formed && read.error == EINVAL) || file_->flag_is_ours())
    file_->give_up_direct(read.error != 0 ? read.error : ENODATA);
  leave_direct_after(read.error);
}

// `error` is a direct read's errno, kWrongBytes, or 0 if it found the end of the file.
void Source::leave_direct_after(int error) {
  if (error == kWrongBytes) return leave_direct(0, kGaveWrongBytes);
  const Error reason = make_error(ErrorCode::Io, error, FMT_COMPILE("a direct read was refused ({})"),
                                  error != 0 ? describe(error) : "no bytes came");
  leave_direct(error, reason.message());
}

void Source::leave_direct(int error, std::string_view reason) {
  if (!std::exchange(routes_.direct, false)) return;
  descriptors_ = file_->descriptors();
  file_->set_readahead(true);
  if (cache_ == Cache::Direct || descriptors_.buffered < 0) {
    outcome_->fail(make_error(
        ErrorCode::Unsupported, error, FMT_COMPILE("can't read '{}' directly, because {}; or {}"),
        file_->name, reason,
        cache_ == Cache::Direct ? "use the auto cache policy" : "pass a descriptor without O_DIRECT"));
  } else {
    outcome_->note(FMT_COMPILE("Read '{}' through the page cache, because {}."), file_->name, reason);
  }
}

}  // namespace weightlift::detail
