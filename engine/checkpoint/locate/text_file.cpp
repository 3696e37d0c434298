#include "checkpoint/locate/text_file.h"

#include <bit>
#include <filesystem>

#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {

std::string_view text_of(Prefix& file, std::string& converted) {
  const std::string_view bytes = file.first(file.file_size());
  if (!has_utf16_mark(bytes)) return bytes.substr(bytes.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
  // In pieces that each end in ASCII, since the converter makes several copies of what it is given.
  constexpr size_t kPieceUnits = 4096;
  std::u16string units;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const auto unit = static_cast<uint16_t>(little_endian(bytes.substr(at, 2)));
    units += static_cast<char16_t>(bytes.front() == '\xff' ? unit : std::rotl(unit, 8));
    if (at + 3 < bytes.size() && (units.size() < kPieceUnits || units.back() >= 0x80)) continue;
    try {
      // A path is the standard library's one converter that isn't deprecated.
      converted += std::filesystem::path(units).native();
    } catch (const std::runtime_error&) {
      refuse_damaged(file.name(), "its text is not UTF-16");
    }
    units.clear();
  }
  const size_t size = converted.size();
  converted.append(Prefix::kSlackBytes, '\0');
  return std::string_view(converted).substr(0, size);
}

}  // namespace weightlift::detail::checkpoint
