#include "warnings.h"

#include <cstdio>

#include <fmt/format.h>

#include "text.h"

namespace weightlift::command {
namespace {

void warn(std::string_view warning) {
  std::fputs(fmt::format("weightlift: warning: {}\n", printable(warning)).c_str(), stderr);
}

}  // namespace

void warn_if_failed_download(const std::string& name) {
  if (!name.ends_with(".safetensors") && !name.ends_with(".gguf")) return;
  const Result<File> file = File::open(name);
  if (!file || file->size() < 8) return;
  const Result<Checkpoint> checkpoint = Checkpoint::from_shards({*file});
  if (checkpoint) return;
  const std::string_view fault = checkpoint.error().message();
  if (checkpoint.error().code() == ErrorCode::Truncated ||
      fault.find("download the real file") != std::string_view::npos)
    warn(fault);
}

void warn_of(const Checkpoint& checkpoint) {
  for (const std::string& warning : checkpoint.warnings()) warn(warning);
}

}  // namespace weightlift::command
