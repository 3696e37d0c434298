#pragma once

// Fills in the "{}" of a message. fmt does that either with 100 KB of run-time formatting, or with a few
// hundred bytes of code for each message, and both are much for a small library that has many.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <fmt/compile.h>

namespace weightlift::detail {

// A text or a whole number.
class Filling {
 public:
  Filling(const char* text) : text_(text) {}
  Filling(std::string_view text) : text_(text) {}
  Filling(const std::string& text) : text_(text) {}
  template <std::integral Number>
  Filling(Number number)
      : number_(static_cast<uint64_t>(number)),
        kind_(std::is_signed_v<Number> ? Kind::Signed : Kind::Unsigned) {}

  void append_to(std::string& message) const {
    if (kind_ == Kind::Text) {
      message.append(text_);
    } else {
      message.append(
          (kind_ == Kind::Signed ? fmt::format_int(static_cast<int64_t>(number_)) : fmt::format_int(number_))
              .c_str());
    }
  }

 private:
  enum class Kind : uint8_t { Text, Signed, Unsigned };

  std::string_view text_;
  uint64_t number_ = 0;
  Kind kind_ = Kind::Text;
};

// The text of a FMT_COMPILE string, which must have one "{}" for each of so many fillings, and no other
// brace.
template <size_t Fillings, typename Format>
constexpr std::string_view pattern_of(const Format& /*format*/) {
  constexpr auto kText = fmt::string_view(Format());
  static_assert([](fmt::string_view text) {
    const std::string_view pattern(text.data(), text.size());
    size_t holes = 0;
    for (size_t at = 0; (at = pattern.find('{', at)) != std::string_view::npos; ++at, ++holes) {
      if (pattern.substr(at, 2) != "{}") return false;
    }
    return holes == Fillings;
  }(kText));
  return {kText.data(), kText.size()};
}

// Under Clang's analyser, fmt 12 leaves a FMT_COMPILE string as it is.
#ifdef __clang_analyzer__
template <size_t Fillings>
constexpr std::string_view pattern_of(const char* format) {
  return format;
}
#endif

[[gnu::cold, gnu::noinline]] inline std::string fill_in(std::string_view pattern,
                                                        std::initializer_list<Filling> fillings) {
  std::string message;
  for (const Filling& filling : fillings) {
    const size_t hole = pattern.find('{');
    filling.append_to(message.append(pattern.substr(0, hole)));
    pattern.remove_prefix(hole + 2);
  }
  return std::move(message.append(pattern));
}

}  // namespace weightlift::detail
