#pragma once

// Link weightlift::sha256.

#include <memory>
#include <string_view>

#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/observer.h>
#include <weightlift/result.h>

namespace weightlift {

/// An observer for one load that reads each byte of `file` once, and nothing else, into any destinations. It
/// fails that load and its fence with ErrorCode::DigestMismatch unless their SHA-256 is `hex`: 64 digits in
/// either case, as model hubs publish it, with or without "sha256:" before them.
WEIGHTLIFT_EXPORT Result<std::unique_ptr<Observer>> make_sha256_observer(const File& file,
                                                                         std::string_view hex) noexcept;

}  // namespace weightlift
