#pragma once

// Some FUSE storage, Android's among it, answers a direct read with success and writes nothing. So until a
// file there has shown otherwise, each load first reads its own first bytes both ways, and compares them.

#include <atomic>
#include <span>

#include <weightlift/layout.h>

#include "file/blocking_read.h"
#include "file/open_file.h"

namespace weightlift::detail {

inline constexpr const char* kGaveWrongBytes = "a direct read succeeded with the wrong bytes";

struct DirectCheck {
  enum class Verdict {
    Trusted,    // Direct reads of this file deliver its bytes.
    Unproven,   // The check was cancelled, or every range was right but held only zeros, which prove nothing.
    ManyZeros,  // It gave up, after `most_zeros`.
    WrongBytes,  // A direct read succeeded, and didn't deliver the file's bytes.
    DirectFailed,
    BufferedFailed,
  };

  Verdict verdict = Verdict::Unproven;
  FailedRead failure{};  // For the last two verdicts.
};

// Compares the two kinds of read over `ranges`, in order, until it has a verdict. It blocks, and changes
// nothing in `file`. With no buffered descriptor, two direct reads must agree.
DirectCheck check_direct_reads(const OpenFile& file, Descriptors descriptors, std::span<const Extent> ranges,
                               uint64_t most_zeros, const std::atomic<bool>& cancelled);

}  // namespace weightlift::detail
