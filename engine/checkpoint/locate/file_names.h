#pragma once

// What the name of a file says about it. See also is_shard_name() and is_index_name().

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace weightlift::detail::checkpoint {

// A name such as model-00002-of-00005.gguf, with any number of digits.
struct NumberedName {
  static std::optional<NumberedName> from(const std::filesystem::path& path);
  // The path of the part with this number.
  std::string part(uint64_t number) const;

  std::string before;  // The path up to the part's number.
  size_t digits;       // That number is padded with zeros to this many.
  uint64_t count;
  std::string after;
};

// Whether it is that of weights in a format that we don't read.
bool is_pickle_name(std::string_view name);
bool is_foreign_name(std::string_view name);

// Whether it is that of a download in progress, which starts as a model does.
bool is_partial_name(std::string_view name);

// Whether it is like model.gguf.part1of3: the start of a file that was cut up to pass a hub's limit on size.
bool is_first_piece_name(std::string_view name);

}  // namespace weightlift::detail::checkpoint
