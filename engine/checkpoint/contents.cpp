#include "checkpoint/contents.h"

#include <algorithm>
#include <optional>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

Split split_of(const Shard& shard) { return shard.split.value_or(Split()); }

[[noreturn]] void refuse_mixture(const Shard& a, const Shard& b) {
  refuse(ErrorCode::InvalidFormat,
         "'{}' and '{}' are not different parts of one model: give each of one model's files once",
         a.file.name(), b.file.name());
}

void order_splits(std::vector<Shard>& shards, uint64_t tensors) {
  const uint64_t count = split_of(shards.front()).count;
  if (count == 1 && shards.size() == 1) return;
  if (shards.size() == 1 && split_of(shards.front()).holds_whole_model) {
    return shards.front().header.warnings.push_back(
        fmt::format("'{}' says that it is one of {} parts, but it holds all {} tensors, so it is read alone.",
                    shards.front().file.name(), count, tensors));
  }
  std::sort(shards.begin(), shards.end(),
            [](const Shard& a, const Shard& b) { return split_of(a).number < split_of(b).number; });
  for (size_t i = 1; i < shards.size(); ++i) {
    if (split_of(shards[i]).count != split_of(shards[i - 1]).count ||
        split_of(shards[i]).number == split_of(shards[i - 1]).number) {
      refuse_mixture(shards[i - 1], shards[i]);
    }
  }
  if (split_of(shards.back()).number >= count)
    refuse_damaged(shards.back().file.name(), "its split.no is past its split.count");
  if (shards.size() < count) {
    size_t absent = 0;
    while (absent < shards.size() && split_of(shards[absent]).number == absent) ++absent;
    refuse(ErrorCode::NotFound,
           "'{}' is one of {} parts, and part {} is missing: give them all, or keep them in one folder under "
           "their names (NAME-{:05}-of-{:05}.gguf)",
           shards.front().file.name(), count, absent + 1, absent + 1, count);
  }
  const uint64_t promised = split_of(shards.front()).tensors.value_or(tensors);
  if (promised != tensors) {
    refuse(
        ErrorCode::InvalidFormat,
        "'{}' says that its parts hold {} tensors, and they hold {}: download them all again from one model",
        shards.front().file.name(), promised, tensors);
  }
}

void index_names(Contents& contents) {
  contents.by_name.reserve(contents.tensors.size());
  for (const TensorInfo& tensor : contents.tensors) {
    const TensorInfo& first = *contents.by_name.try_emplace(tensor.name, &tensor).first->second;
    if (&first == &tensor) continue;
    const char* file = contents.files[first.shard].name();
    if (first.shard == tensor.shard)
      refuse_damaged(file, fmt::format("it has the tensor {} twice", quote(first.name)));
    refuse(ErrorCode::InvalidFormat,
           "the tensor {} is in both '{}' and '{}': give one model's files, each once", quote(first.name),
           file, contents.files[tensor.shard].name());
  }
}

}  // namespace

const TensorInfo* Contents::find(std::string_view name) const {
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

std::shared_ptr<const Contents> Contents::join(std::vector<Shard> shards, std::vector<std::string> warnings) {
  auto contents = std::make_shared<Contents>();
  contents->format = shards.front().format;
  contents->warnings = std::move(warnings);
  size_t count = 0;
  for (const Shard& shard : shards) {
    if (shard.format != contents->format) refuse_mixture(shards.front(), shard);
    count += shard.header.tensors.size();
  }
  if (shards.front().split) order_splits(shards, count);

  for (auto& [file, format, split, header] : shards) {
    for (TensorInfo& tensor : header.tensors) tensor.shard = contents->files.size();
    contents->files.push_back(file);
    contents->metadata.merge(header.metadata);
    contents->has_metadata |= header.has_metadata;
    contents->warnings.insert(contents->warnings.end(), header.warnings.begin(), header.warnings.end());
    if (contents->tensors.empty()) {
      contents->tensors = std::move(header.tensors);
      contents->tensors.reserve(count);
    } else {
      std::move(header.tensors.begin(), header.tensors.end(), std::back_inserter(contents->tensors));
    }
  }
  index_names(*contents);
  return contents;
}

}  // namespace weightlift::detail::checkpoint
