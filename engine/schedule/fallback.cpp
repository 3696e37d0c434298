#include "schedule/fallback.h"

#include "file/open_file.h"

namespace weightlift::detail {
namespace {

// After a direct read that failed with `error`, or that found the end of the file if that is 0.
void leave_direct_after(Job& job, size_t source, int error) {
  if (error == kWrongBytes)
    return leave_direct(job, source, 0, "a direct read succeeded with the wrong bytes");
  const Error reason = make_error(ErrorCode::Io, error, FMT_COMPILE("a direct read was refused ({})"),
                                  error != 0 ? describe(error) : "no bytes came");
  leave_direct(job, source, error, reason.message());
}

void leave_in_place(Job& job, size_t source, int error) {
  if (!job.routes[source].in_place) return;
  job.routes[source].in_place = false;
  // EFAULT is about the memory, which the other files are probably bound for too.
  if (error == EFAULT) {
    for (Routes& routes : job.routes) routes.in_place = false;
  }
  job.note(
      FMT_COMPILE("Staged and copied '{}', because a direct read into the destination was refused ({}){}."),
      job.batch.files[source]->name, describe(error),
      error == EFAULT ? ", as it is for device memory that the kernel can't pin" : "");
}

Error read_error(const Request& read, const OpenFile& file, int error) {
  if (error == 0) {
    return make_error(
        ErrorCode::Truncated, 0,
        FMT_COMPILE("'{}' has no byte at offset {}, though it had {} bytes when it was opened: it "
                    "shrank, so load it again once nothing is writing to it"),
        file.name, read.offset, file.size);
  }
  return make_error(ErrorCode::Io, error, FMT_COMPILE("can't read {} bytes of '{}' at offset {} ({}): {}"),
                    read.length, file.name, read.offset, describe(error),
                    error == EFAULT   ? "give a destination that is mapped and writable"
                    : error == EINVAL ? "try the auto cache policy, and a descriptor without O_DIRECT"
                                      : "check the storage");
}

// Takes one step down the ladder, or fails the job. An `error` of 0 is the end of the file.
void step_down(Transfer& transfer, int error, bool has_pool) {
  Job& job = *transfer.job;
  const size_t source = transfer.chunk.source;
  OpenFile& file = *job.batch.files[source];
  const bool refused = transfer.direct && (error == EINVAL || error == EFAULT);

  if (refused && transfer.chunk.route == Route::InPlace) return leave_in_place(job, source, error);
  if (refused && job.slots->on_trial() && transfer.slot != nullptr) {
    job.slots->fail_trial();
    transfer.slot = nullptr;
    return job.note(
        FMT_COMPILE(
            "Staged through the engine's memory, because a direct read into the sink's was refused ({})."),
        describe(error));
  }
  if (!refused && error != 0 && transfer.on_ring && has_pool) return leave_ring(job, error, has_pool);

  const bool may_buffer =
      job.options.cache != Cache::Direct && (job.descriptors[source].buffered >= 0 || file.flag_is_ours());
  if (!transfer.direct || !may_buffer) return job.fail(read_error(transfer, file, error));

  // Whole blocks into our own aligned memory: if that is invalid, the file will never take a direct read.
  const bool for_good = error == EINVAL && transfer.done == transfer.secured && !job.slots->borrowing();
  if (for_good || file.flag_is_ours()) file.give_up_direct(error != 0 ? error : ENODATA);
  leave_direct_after(job, source, error);
}

Verdict advance(Transfer& transfer) {
  const Chunk& chunk = transfer.chunk;
  Job& job = *transfer.job;
  if (transfer.direct && transfer.slot != nullptr && job.slots->on_trial()) job.slots->pass_trial();
  job.report.bytes_read += static_cast<uint64_t>(transfer.result);
  transfer.done += static_cast<uint64_t>(transfer.result);
  if (chunk.offset + transfer.done >= chunk.wanted_end) return Verdict::Complete;

  // A short direct read can end anywhere. Go on from the last block boundary if that is progress, and
  // otherwise from the very byte, which some filesystems allow.
  const uint64_t boundary = align_down(transfer.done, transfer.direct ? job.routes[chunk.source].block : 1);
  if (boundary > transfer.secured) {
    transfer.done = transfer.secured = boundary;
    transfer.attempts = 0;
  }
  return Verdict::Again;
}

}  // namespace

void choose_routes(Job& job) {
  for (size_t source = 0; source < job.batch.files.size(); ++source) {
    OpenFile& file = *job.batch.files[source];
    const Descriptors descriptors = job.descriptors.emplace_back(file.descriptors());
    job.routes.push_back({.block = file.block,
                          .direct = job.options.cache != Cache::Buffered,
                          .buffered_edges = descriptors.buffered >= 0,
                          .into_destination = job.options.observer == nullptr});
    file.set_readahead(!job.routes[source].direct);
    refresh_routes(job, source);
    if (job.options.cache == Cache::Buffered && descriptors.buffered < 0) {
      job.fail(make_error(
          ErrorCode::Unsupported, 0,
          FMT_COMPILE("can't read '{}' through the page cache, because it has O_DIRECT and can't be "
                      "opened again: use the auto cache policy, or a descriptor without that flag"),
          file.name));
    } else if (descriptors.direct < 0) {
      leave_direct(job, source, 0, file.why_no_direct);
    } else if (job.settings.chunk_bytes % file.block != 0) {
      leave_direct(job, source, 0,
                   fmt::format(FMT_COMPILE("its blocks have {} bytes: make chunk_bytes a multiple of that"),
                               file.block));
    }
  }
}

void choose_queue(Job& job, bool has_ring, bool has_pool) {
  job.report.queue = has_ring ? Queue::Uring : Queue::Pool;
  if (!has_ring || !has_pool) return;
  for (const auto& file : job.batch.files) {
    if (!file->is_fuse) continue;
    job.report.queue = Queue::Pool;
    return job.note(
        FMT_COMPILE("Used the pread pool, because '{}' is on FUSE, where io_uring may retry without end."),
        file->name);
  }
}

void refresh_routes(Job& job, size_t source) {
  const int error = job.batch.files[source]->direct_refusal();
  if (error != 0 && job.routes[source].direct) leave_direct_after(job, source, error);
}

void leave_direct(Job& job, size_t source, int error, std::string_view reason) {
  if (!std::exchange(job.routes[source].direct, false)) return;
  OpenFile& file = *job.batch.files[source];
  job.descriptors[source] = file.descriptors();
  file.set_readahead(true);
  if (job.options.cache == Cache::Direct || job.descriptors[source].buffered < 0) {
    job.fail(make_error(ErrorCode::Unsupported, error,
                        FMT_COMPILE("can't read '{}' directly, because {}; or {}"), file.name, reason,
                        job.options.cache == Cache::Direct ? "use the auto cache policy"
                                                           : "pass a descriptor without O_DIRECT"));
  } else {
    job.note(FMT_COMPILE("Read '{}' through the page cache, because {}."), file.name, reason);
  }
}

void after_failed_check(Job& job, size_t source, const Request& read) {
  const int error = -read.result;
  OpenFile& file = *job.batch.files[source];
  if (job.options.cache == Cache::Direct || job.descriptors[source].buffered < 0)
    return job.fail(read_error(read, file, error));
  if (!read.direct) return leave_direct(job, source, error, "its direct reads couldn't be checked");
  if (error == EINVAL) file.give_up_direct(error);
  leave_direct_after(job, source, error);
}

void leave_ring(Job& job, int error, bool has_pool) {
  if (!has_pool) {
    job.fail(make_error(ErrorCode::Unsupported, error,
                        FMT_COMPILE("io_uring stopped working ({}): use the auto or pool queue"),
                        describe(error)));
  } else if (std::exchange(job.report.queue, Queue::Pool) == Queue::Uring) {
    job.note(FMT_COMPILE("Used the pread pool, because io_uring failed after set-up ({})."), describe(error));
  }
}

Verdict judge(Transfer& transfer, bool has_pool) {
  if (transfer.result > 0) return advance(transfer);

  const int error = -transfer.result;
  if (is_passing(error) && ++transfer.attempts < kMostAttempts) {
    return transfer.attempts <= kQuickAttempts ? Verdict::Again : Verdict::Later;
  }
  const bool resumed_mid_block = error == EINVAL && transfer.done != transfer.secured;
  if (!resumed_mid_block || ++transfer.attempts > kQuickAttempts) {
    step_down(transfer, error, has_pool);
    transfer.attempts = 0;
  }
  transfer.done = transfer.secured;
  return Verdict::Again;
}

}  // namespace weightlift::detail
