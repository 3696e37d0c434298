#include "checkpoint/formats/json.h"

#include <algorithm>
#include <array>
#include <new>

#include "checkpoint/formats/prefix.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Both count from 1, and a column counts characters, as an editor's does.
std::string place_of(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; };
  return fmt::format("line {}, column {}", std::count(before.begin(), before.end(), '\n') + 1,
                     std::count_if(line.begin(), line.end(), starts_character) + 1);
}

// Printable ASCII, but for the quote and the backslash.
constexpr std::array<bool, 256> kPlainInString = [] {
  std::array<bool, 256> plain{};
  for (size_t byte = 0x20; byte < 0x80; ++byte) plain[byte] = byte != '"' && byte != '\\';
  return plain;
}();

class JsonScanner {
 public:
  JsonScanner(const JsonText& json, const CountMembers& count)
      : json_(json), text_(json.text), count_(count) {}

  void scan_all() {
    if (next_token() != '{') expected("'{'");
    scan_value(0);
    next_token();
    if (at_ < text_.size()) expected("nothing more");
  }

 private:
  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  char next_token() {
    char byte = peek();
    for (; byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; byte = peek()) ++at_;
    return byte;
  }

  bool take(char byte) {
    const bool is_next = peek() == byte;
    at_ += is_next ? 1 : 0;
    return is_next;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string_view rest = text_.substr(at_, 12);
    refuse_damaged(
        json_.file,
        fmt::format("{} is not a complete JSON object (at {} it {}, where {} should be)", json_.what,
                    place_of(text_, at_),
                    rest.empty() ? "ends" : "has " + quote(rest.substr(0, rest.find_first_of("\r\n", 1))),
                    what));
  }

  void scan_value(size_t depth) {  // NOLINT(misc-no-recursion): to kMostNesting.
    const char first = next_token();
    if (first == '{' || first == '[') return scan_members(depth, first == '{');
    if (first == '"') {
      scan_string();
    } else if (first == '-' || (first >= '0' && first <= '9')) {
      scan_number();
    } else {
      const std::string_view word = first == 't' ? "true" : first == 'f' ? "false" : "null";
      if (!text_.substr(at_).starts_with(word)) expected("a value");
      at_ += word.size();
    }
  }

  void scan_members(size_t depth, bool is_object) {  // NOLINT(misc-no-recursion)
    if (depth == keys_.size()) refuse_over_limit(json_.file, "levels of nesting", kMostNesting);
    const char last = is_object ? '}' : ']';
    ++at_;
    uint64_t members = 0;
    for (next_token(); !take(last); next_token()) {
      if (members++ > 0 && !take(',')) expected(is_object ? "',' or '}'" : "',' or ']'");
      keys_[depth] = is_object ? scan_key() : std::string_view();
      scan_value(depth + 1);
    }
    count_({keys_.data(), depth}, members);
  }

  std::string_view scan_key() {
    if (next_token() != '"') expected("a name in double quotes");
    const std::string_view key = scan_string();
    next_token();
    if (!take(':')) expected("':'");
    return key;
  }

  // Most of a header is such bytes.
  void skip_plain_bytes() {
    const auto is_plain = [](char byte) { return kPlainInString[static_cast<unsigned char>(byte)]; };
    at_ = static_cast<size_t>(std::find_if_not(text_.begin() + at_, text_.end(), is_plain) - text_.begin());
  }

  std::string_view scan_string() {
    const size_t begin = ++at_;
    bool is_ascii = true;
    for (skip_plain_bytes(); peek() != '"'; skip_plain_bytes()) {
      const auto byte = static_cast<unsigned char>(peek());
      if (byte < 0x20) expected("a closing quote");
      is_ascii &= byte < 0x80;
      if (take('\\') && std::string_view("\"\\/bfnrtu").find(peek()) == std::string_view::npos)
        expected("an escape such as \\\\");
      ++at_;
    }
    const std::string_view string = text_.substr(begin, at_++ - begin);
    if (!is_ascii && !simdjson::validate_utf8(string.data(), string.size()))
      refuse_damaged(json_.file, fmt::format("{} is not UTF-8 at {}", json_.what, place_of(text_, begin)));
    return string;
  }

  void scan_digits() {
    const size_t begin = at_;
    while (peek() >= '0' && peek() <= '9') ++at_;
    if (at_ == begin) expected("a digit");
  }

  void scan_number() {
    take('-');
    if (!take('0')) scan_digits();
    if (take('.')) scan_digits();
    if (!take('e') && !take('E')) return;
    if (!take('+')) take('-');
    scan_digits();
  }

  const JsonText& json_;
  std::string_view text_;
  const CountMembers& count_;
  size_t at_ = 0;
  std::array<std::string_view, kMostNesting + 1> keys_;  // One more, since an empty container has no level.
};

}  // namespace

void scan_object(const JsonText& json, const CountMembers& count) { JsonScanner(json, count).scan_all(); }

simdjson::dom::object parse_object(simdjson::dom::parser& parser, const JsonText& json) {
  static_assert(Prefix::kSlackBytes >= simdjson::SIMDJSON_PADDING);
  simdjson::dom::object object;
  simdjson::error_code error = parser.allocate(json.text.size(), kMostNesting + 1);
  if (error == simdjson::SUCCESS)
    error = parser.parse(json.text.data(), json.text.size(), /*realloc_if_needed=*/false).get(object);
  if (error == simdjson::SUCCESS) return object;
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error == simdjson::DEPTH_ERROR) refuse_over_limit(json.file, "levels of nesting", kMostNesting);
  refuse_damaged(json.file,
                 fmt::format("{} has {}", json.what,
                             error == simdjson::STRING_ERROR ? "a \\u escape that names no character"
                                                             : "a number that overflows 64 bits"));
}

}  // namespace weightlift::detail::checkpoint
