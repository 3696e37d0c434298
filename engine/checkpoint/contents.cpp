#include "checkpoint/contents.h"

#include <algorithm>
#include <optional>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// A number from the split.* metadata, which some writers store as signed and some as unsigned.
std::optional<uint64_t> split_field(const Header& header, std::string_view key) {
  const auto found = header.metadata.find(key);
  if (found == header.metadata.end()) return std::nullopt;
  if (const auto* number = std::get_if<uint64_t>(&found->second.value)) return *number;
  if (const auto* number = std::get_if<int64_t>(&found->second.value); number != nullptr && *number >= 0)
    return *number;
  return std::nullopt;
}

uint64_t split_number(const Shard& shard) { return split_field(shard.header, "split.no").value_or(0); }

[[noreturn]] void refuse_mixture(const Shard& a, const Shard& b) {
  refuse(ErrorCode::InvalidFormat,
         "'{}' and '{}' are not different parts of one model: give each of one model's files once",
         a.file.name(), b.file.name());
}

void order_splits(std::vector<Shard>& shards, uint64_t tensors) {
  const uint64_t count = split_count(shards.front().header);
  if (count == 1 && shards.size() == 1) return;
  std::sort(shards.begin(), shards.end(),
            [](const Shard& a, const Shard& b) { return split_number(a) < split_number(b); });
  for (size_t i = 1; i < shards.size(); ++i) {
    if (split_count(shards[i].header) != split_count(shards[i - 1].header) ||
        split_number(shards[i]) == split_number(shards[i - 1])) {
      refuse_mixture(shards[i - 1], shards[i]);
    }
  }
  if (split_number(shards.back()) >= count)
    refuse_damaged(shards.back().file.name(), "its split.no is past its split.count");
  if (shards.size() < count) {
    size_t absent = 0;
    while (absent < shards.size() && split_number(shards[absent]) == absent) ++absent;
    refuse(ErrorCode::NotFound,
           "'{}' is one of {} parts, and part {} is missing: give them all, or keep them in one folder under "
           "their names (NAME-{:05}-of-{:05}.gguf)",
           shards.front().file.name(), count, absent + 1, absent + 1, count);
  }
  const uint64_t promised = split_field(shards.front().header, "split.tensors.count").value_or(tensors);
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

uint64_t split_count(const Header& header) {
  return std::max<uint64_t>(split_field(header, "split.count").value_or(1), 1);
}

std::shared_ptr<const Contents> Contents::join(std::vector<Shard> shards) {
  auto contents = std::make_shared<Contents>();
  contents->format = shards.front().header.format;
  size_t count = 0;
  for (const Shard& shard : shards) {
    if (shard.header.format != contents->format) refuse_mixture(shards.front(), shard);
    count += shard.header.tensors.size();
    if (count > kMostTensors) refuse_over_limit(shard.file.name(), "tensors", kMostTensors);
  }
  if (contents->format == CheckpointFormat::Gguf) order_splits(shards, count);

  for (auto& [file, header] : shards) {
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
