#include "checkpoint/locate/file_names.h"

#include <regex>

#include <fmt/format.h>

namespace weightlift::detail::checkpoint {

std::optional<NumberedName> NumberedName::from(const std::filesystem::path& path) {
  const std::string name = path.filename();
  if (name.find("-of-") == std::string::npos) return std::nullopt;  // Most names needn't pay for the pattern.
  const std::regex pattern(R"((?:[^/]*\D)?(\d+)(-of-(\d{1,9})(?!\d)[^/]*))");
  std::smatch match;
  if (!std::regex_match(name, match, pattern)) return std::nullopt;
  const std::string number = match[1];
  const std::string after = match[2];
  return NumberedName{path.native().substr(0, path.native().size() - number.size() - after.size()),
                      number.front() == '0' ? number.size() : 1, std::stoull(match[3]), after};
}

std::string NumberedName::part(uint64_t number) const {
  return fmt::format("{}{:0{}}{}", before, number, digits, after);
}

bool is_pickle_name(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".ckpt");
}

bool is_foreign_name(std::string_view name) {
  return is_pickle_name(name) || name.ends_with(".h5") || name.ends_with(".msgpack");
}

bool is_partial_name(std::string_view name) {
  return name.ends_with(".part") || name.ends_with(".partial") || name.ends_with(".incomplete") ||
         name.ends_with(".crdownload");
}

bool is_first_piece_name(std::string_view name) {
  return std::filesystem::path(name).extension().native().starts_with(".part1of");
}

}  // namespace weightlift::detail::checkpoint
