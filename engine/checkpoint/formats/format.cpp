#include "checkpoint/formats/format.h"

#include <algorithm>
#include <array>

#include "checkpoint/formats/impostor.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

// Those with a magic number come first.
constexpr std::array kFormats{gguf_format, safetensors_format};

std::string_view start_of(Prefix& file) { return file.first(std::min(file.file_size(), kStartBytes)); }

const Format* format_that_starts(std::string_view start) {
  for (const auto format : kFormats) {
    if (format().starts_as(start)) return &format();
  }
  return nullptr;
}

}  // namespace

const Dtype* Format::find_dtype(std::string_view name) const {
  const auto found =
      std::find_if(dtypes.begin(), dtypes.end(), [&](const Dtype& each) { return each.name == name; });
  return found != dtypes.end() ? &*found : nullptr;
}

const Format& format_of(CheckpointFormat id) {
  return (*std::find_if(kFormats.begin(), kFormats.end(), [&](auto format) { return format().id == id; }))();
}

// The formats come first, since a safetensors header's length may spell a byte-order mark.
FileKind sniff(Prefix& file) {
  const std::string_view start = start_of(file);
  if (format_that_starts(start) != nullptr) return FileKind::Shard;
  if (has_utf16_mark(start) || as_text(start).starts_with('{')) return FileKind::Json;
  return !start.empty() && is_all_zeros(start) ? FileKind::Zeros : FileKind::Other;
}

Scanned Scanned::from(Prefix file) {
  const std::string_view start = start_of(file);
  const Format* format = format_that_starts(start);
  if (format == nullptr) refuse_impostor(file.name(), start);
  const Outline outline = format->scan(file);
  file.keep_only(outline.bytes);
  return {std::move(file), format, outline};
}

std::string_view through_shard_extension(std::string_view name) {
  size_t length = 0;
  for (const auto format : kFormats) {
    const size_t at = name.rfind(format().extension);
    if (at != std::string_view::npos) length = std::max(length, at + format().extension.size());
  }
  return name.substr(0, length);
}

}  // namespace weightlift::detail::checkpoint
