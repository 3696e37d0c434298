#pragma once

// Link weightlift::llama_cpp.

#include <llama.h>

#include <string_view>
#include <vector>

#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/options.h>
#include <weightlift/report.h>
#include <weightlift/result.h>

namespace weightlift {

/// Where llama.cpp's own loader finds the weights.
enum class LlamaMemory {
  /// In the page cache, which is filled while llama.cpp reads the metadata, and serves the next run too. The
  /// model then has the risks of any mapping: see Buffer::map(). One that is cached already, or doesn't fit
  /// the free memory, is left to llama.cpp. On FUSE, where llama.cpp's open() may empty the cache, this is
  /// Memfd if the model takes at most half of the free memory.
  Auto,
  /// In a copy in huge pages, which leaves the page cache as it was. The whole copy stays until the model is
  /// freed, even the weights that llama.cpp has repacked or sent to a device.
  Memfd,
};

struct LlamaOptions {
  LlamaMemory memory = LlamaMemory::Auto;
  /// For the engine that serves this one call.
  Options engine{};
  /// If given, it is set on success. It counts no bytes if they were left to llama.cpp.
  Report* report = nullptr;
};

/// In place of llama_model_load_from_file(), whose loader it runs: so it takes any architecture and device,
/// and the logits are the same. Free the model with llama_model_free(). `source` is a GGUF file, any part of
/// a split one, a model's folder, or "fd:///N" to take that descriptor over, on failure too.
///
/// `params` are passed on, but `use_direct_io` is turned off once the weights are in memory, and `use_mmap`
/// on for a memfd. If their progress callback returns false, the error is ErrorCode::Cancelled. When
/// llama.cpp refuses a sound file, the error is ErrorCode::Unsupported, and only llama.cpp's log has the
/// cause.
WEIGHTLIFT_EXPORT Result<llama_model*> load_llama_model(std::string_view source, llama_model_params params,
                                                        const LlamaOptions& options = {}) noexcept;

/// As above, for one file or all the parts of a split one, by their number.
///
/// The page cache serves only whole files that were adopted or borrowed. Each is opened again through
/// /proc/self/fd, whatever its `reopen` says. If that fails, llama.cpp reads a lone descriptor itself, so
/// nobody may use its position meanwhile. Any other model is copied to memfds: a window of an APK, say, or a
/// File whose path may lead elsewhere by now. A split model then needs /proc.
WEIGHTLIFT_EXPORT Result<llama_model*> load_llama_model(const std::vector<File>& parts,
                                                        llama_model_params params,
                                                        const LlamaOptions& options = {}) noexcept;

}  // namespace weightlift
