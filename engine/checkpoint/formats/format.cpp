#include "checkpoint/formats/format.h"

#include <algorithm>
#include <array>

#include "checkpoint/formats/impostor.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

struct Format {
  std::string_view extension;
  bool (*starts_as)(std::string_view start);
  Header (*parse)(Prefix& file);
};

constexpr std::array kFormats{
    Format{".gguf", starts_as_gguf, parse_gguf},
    Format{".safetensors", starts_as_safetensors, parse_safetensors},
};

std::string_view start_of(Prefix& file) { return file.first(std::min(file.file_size(), kStartBytes)); }

const Format* format_of(std::string_view start) {
  for (const Format& format : kFormats) {
    if (format.starts_as(start)) return &format;
  }
  return nullptr;
}

}  // namespace

// The formats come first, since a safetensors header's length may spell a byte-order mark.
FileKind sniff(Prefix& file) {
  const std::string_view start = start_of(file);
  if (format_of(start) != nullptr) return FileKind::Shard;
  return has_utf16_mark(start) || as_text(start).starts_with('{') ? FileKind::Json : FileKind::Other;
}

Header parse_header(Prefix& file) {
  const std::string_view start = start_of(file);
  const Format* format = format_of(start);
  if (format == nullptr) refuse_impostor(file.name(), start);
  return format->parse(file);
}

bool is_shard_name(std::string_view name) {
  return std::any_of(kFormats.begin(), kFormats.end(),
                     [&](const Format& format) { return name.ends_with(format.extension); });
}

}  // namespace weightlift::detail::checkpoint
