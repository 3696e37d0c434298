#pragma once

// What the name of a file says about it. See also is_shard_name(), is_index_name() and downloads.h.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace weightlift::detail::checkpoint {

// A name such as model-00002-of-00005.gguf, with any number of digits.
struct NumberedName {
  static std::optional<NumberedName> from(const std::string& name);

  // The name of the part with this number.
  std::string part(uint64_t number) const;
  // A name for all the parts, with * for the number.
  std::string pattern() const { return before + "*" + after; }

  std::string before;  // What comes before the part's number.
  size_t digits;       // That number is padded with zeros to this many.
  uint64_t count;
  std::string after;
};

// What is left of a name without its numbering and the words that give its format. All the files of one save
// have the same, wherever their writer puts the variant: it is model.fp16 for
// model.safetensors.index.fp16.json, model.fp16-00001-of-00002.safetensors and
// model-00001-of-00002.fp16.safetensors.
std::string stem_of(const std::string& name);

// The stems that those libraries look for. A variant's is one of them, a dot and the variant.
inline constexpr std::string_view kTransformersStem = "model";
inline constexpr std::string_view kDiffusersStem = "diffusion_pytorch_model";

// Whether `stem` is `base`, a dot and something more. A dot between digits is part of a version.
bool is_variant_of(std::string_view stem, std::string_view base);

inline bool is_standard_variant(std::string_view stem) {
  return is_variant_of(stem, kTransformersStem) || is_variant_of(stem, kDiffusersStem);
}

// Whether it has a word such as fp16, which marks a whole copy of a model. Another word may mark a part.
bool names_a_precision(std::string_view stem);

// Whether it is the stem that PEFT or diffusers gives an adapter.
inline bool is_adapter_stem(std::string_view stem) {
  return stem == "adapter_model" || stem == "pytorch_lora_weights";
}

// Whether `stem` has `word`, in any case, between separators. With `whole`, an underscore doesn't end a word,
// so that Q4_K is not taken for Q4_K_M.
bool has_word(std::string_view stem, std::string_view word, bool whole = false);

// Whether it names something that goes with a model and isn't one: an adapter, a projector, a trainer's
// state.
bool is_companion_stem(std::string_view stem);

// Whether two names differ only in their numbers, as those of shards do.
bool differ_only_in_numbers(std::string_view a, std::string_view b);
// The same for their last words, as with quantisations of one model.
bool differ_only_in_last_word(std::string_view a, std::string_view b);

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings);

// Whether it is that of weights in a format that we don't read.
bool is_pickle_name(std::string_view name);
bool is_foreign_name(std::string_view name);

// Whether it is like model.gguf.part1of3: the start of a file that was cut up to pass a hub's limit on size.
bool is_first_piece_name(std::string_view name);

}  // namespace weightlift::detail::checkpoint
