#include "checkpoint/locate/file_names.h"

#include <algorithm>
#include <filesystem>
#include <regex>

#include <fmt/format.h>

#include "checkpoint/formats/format.h"

namespace weightlift::detail::checkpoint {
namespace {

constexpr std::string_view kSeparators = ".-_ ";

bool is_separator(char byte) { return kSeparators.find(byte) != std::string_view::npos; }

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

// Not std::tolower, which follows the locale.
std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& byte : lower) byte = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  return lower;
}

bool has_any_word(std::string_view stem, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return has_word(stem, word); });
}

std::string without_numbering(const std::string& name) {
  std::optional<NumberedName> numbered = NumberedName::from(name);
  if (!numbered) return name;
  if (!numbered->before.empty() && is_separator(numbered->before.back())) numbered->before.pop_back();
  const size_t rest = numbered->after.find_first_not_of("0123456789", std::string_view("-of-").size());
  return numbered->before + numbered->after.substr(std::min(rest, numbered->after.size()));
}

}  // namespace

std::optional<NumberedName> NumberedName::from(const std::string& name) {
  if (name.find("-of-") == std::string::npos) return std::nullopt;  // Most names needn't pay for the pattern.
  // It is never destroyed, since a thread may still be opening a model when the program exits.
  static const auto* const pattern = new std::regex(R"((?:[^/]*\D)?(\d+)(-of-(\d{1,9})(?!\d)[^/]*))");
  std::smatch match;
  if (!std::regex_match(name, match, *pattern)) return std::nullopt;
  const std::string number = match[1];
  const std::string after = match[2];
  return NumberedName{name.substr(0, name.size() - number.size() - after.size()),
                      number.front() == '0' ? number.size() : 1, std::stoull(match[3]), after};
}

std::string NumberedName::part(uint64_t number) const {
  return fmt::format("{}{:0{}}{}", before, number, digits, after);
}

std::string stem_of(const std::string& name) {
  const std::string plain = without_numbering(name);
  std::string stem;
  for (size_t begin = 0; begin < plain.size();) {
    const size_t end = std::min(plain.find('.', begin + 1), plain.size());
    const std::string_view word = std::string_view(plain).substr(begin, end - begin);  // With its dot.
    const bool gives_format =
        word == ".index" || word == ".json" || is_shard_name(word) || is_foreign_name(word);
    if (!gives_format) stem += word;
    begin = end;
  }
  return stem;
}

bool is_variant_of(std::string_view stem, std::string_view base) {
  if (base.empty() || stem.size() <= base.size() + 1 || !stem.starts_with(base)) return false;
  return stem[base.size()] == '.' && (!is_digit(base.back()) || !is_digit(stem[base.size() + 1]));
}

bool names_a_precision(std::string_view stem) {
  return has_any_word(stem, {"fp32", "fp16", "bf16", "fp8", "f32", "f16", "int8", "int4", "ema"});
}

bool has_word(std::string_view stem, std::string_view word, bool whole) {
  const std::string padded = fmt::format(".{}.", in_lower_case(stem));
  const std::string wanted = in_lower_case(word);
  for (size_t at = padded.find(wanted, 1); at != std::string::npos; at = padded.find(wanted, at + 1)) {
    const char next = padded[at + wanted.size()];
    if (is_separator(padded[at - 1]) && is_separator(next) && (!whole || next != '_')) return true;
  }
  return false;
}

bool is_companion_stem(std::string_view stem) {
  // These words are in the names of whole models too.
  if (stem == "ae" || stem == "vae" || stem == "mtp" || stem == "value_head" || stem == "new_embeddings")
    return true;
  return !has_word(stem, "merged") &&
         has_any_word(stem, {"adapter", "adapters", "lora", "mmproj", "projector", "imatrix", "optimizer",
                             "scaler", "rng", "scheduler", "tokenizer", "trainer", "training_args"});
}

bool differ_only_in_numbers(std::string_view a, std::string_view b) {
  const auto without_digits = [](std::string_view name) {
    std::string rest(name);
    std::erase_if(rest, is_digit);
    return rest;
  };
  return without_digits(a) == without_digits(b);
}

bool differ_only_in_last_word(std::string_view a, std::string_view b) {
  return a.substr(0, a.find_last_of(".-") + 1) == b.substr(0, b.find_last_of(".-") + 1);
}

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::any_of(endings.begin(), endings.end(),
                     [&](std::string_view end) { return name.ends_with(end); });
}

bool is_pickle_name(std::string_view name) { return ends_with_any(name, {".bin", ".pt", ".pth", ".ckpt"}); }

bool is_foreign_name(std::string_view name) {
  return is_pickle_name(name) || ends_with_any(name, {".h5", ".msgpack", ".onnx", ".npy", ".npz"});
}

bool is_first_piece_name(std::string_view name) {
  return std::filesystem::path(name).extension().native().starts_with(".part1of");
}

}  // namespace weightlift::detail::checkpoint
