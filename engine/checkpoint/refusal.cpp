#include "checkpoint/refusal.h"

#include "checkpoint/locate/file_names.h"

namespace weightlift::detail::checkpoint {

void throw_refusal(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  throw Failure(Error(code, fmt::vformat(format, arguments)));
}

void refuse_damaged(std::string_view file, std::string_view cause) {
  refuse(ErrorCode::InvalidFormat, "'{}' is damaged, because {}: download or export it again", file, cause);
}

void refuse_cut_short(std::string_view file, uint64_t size, uint64_t needed, bool at_least) {
  const uint64_t missing = needed - size;
  refuse(ErrorCode::Truncated, "'{}' is cut short, with {}{} {} missing after its {}: {}", file,
         at_least ? "at least " : "", missing, missing == 1 ? "byte" : "bytes", size,
         is_first_piece_name(file) ? "join its parts with cat" : "finish the download, or download it again");
}

void refuse_over_limit(std::string_view file, std::string_view what, uint64_t limit) {
  refuse(ErrorCode::InvalidFormat,
         "'{}' passes the limit of {} {}, so it is probably damaged: download or export it again", file,
         limit, what);
}

void refuse_unfinished(std::string_view folder, std::string_view download) {
  refuse(ErrorCode::NotFound,
         "the model in the folder '{}' is only an unfinished download ('{}'): finish the download", folder,
         download);
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string quoted = "'";
  for (const char byte : text.substr(0, kLongest)) {
    const auto code = static_cast<unsigned char>(byte);
    quoted += code >= 0x20 ? std::string(1, byte) : fmt::format("\\x{:02x}", code);
  }
  return quoted + (text.size() > kLongest ? "...'" : "'");
}

std::string quote_all(const std::vector<std::string>& texts) {
  constexpr size_t kMost = 40;
  std::string list;
  for (size_t i = 0; i < texts.size() && i < kMost; ++i)
    list.append(i > 0 ? ", " : "").append(quote(texts[i]));
  return texts.size() > kMost ? fmt::format("{} and {} more", list, texts.size() - kMost) : list;
}

}  // namespace weightlift::detail::checkpoint
