#include "warnings.h"

#include <cstdio>

#include <fmt/format.h>

#include "common/text_start.h"
#include "text.h"

namespace weightlift::command {
namespace {

void warn(std::string_view warning) {
  std::fputs(fmt::format("weightlift: warning: {}\n", printable(warning)).c_str(), stderr);
}

bool is_text(const File& file) {
  std::string start(static_cast<size_t>(std::min(file.size(), detail::kStartBytes)), '\0');
  return file.read(0, start.data(), start.size()) &&
         (detail::has_utf16_mark(start) || !detail::as_text(start).empty());
}

}  // namespace

void warn_if_failed_download(const std::string& name) {
  if (!name.ends_with(".safetensors") && !name.ends_with(".gguf")) return;
  const Result<File> file = File::open(name);
  if (!file || file->size() < 8) return;
  const Result<Checkpoint> checkpoint = Checkpoint::from_shards({*file});
  if (checkpoint) return;
  // Other bytes that we can't read as a model may be just what the user wants: an encrypted one, say.
  const ErrorCode code = checkpoint.error().code();
  if (code == ErrorCode::Truncated || (code == ErrorCode::InvalidFormat && is_text(*file)))
    warn(checkpoint.error().message());
}

void warn_of(const Checkpoint& checkpoint) {
  for (const std::string& warning : checkpoint.warnings()) warn(warning);
}

}  // namespace weightlift::command
