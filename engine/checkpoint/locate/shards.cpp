#include "checkpoint/locate/shards.h"

#include <unordered_map>
#include <unordered_set>

#include "checkpoint/formats/format.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/index.h"
#include "checkpoint/refusal.h"
#include "common/index_name.h"

namespace weightlift::detail::checkpoint {
namespace {

// `owner` is the file that says it should exist.
Shard read_expected_shard(const std::string& path, const char* owner) {
  const Result<File> file = File::open(path);
  if (!file && file.error().code() == ErrorCode::NotFound) {
    if (is_pickle_name(path)) {
      refuse(ErrorCode::InvalidFormat,
             "'{}' lists PyTorch pickles such as '{}', which have no table of tensors to read: get the model "
             "as safetensors",
             owner, path);
    }
    refuse(ErrorCode::NotFound, "the shard '{}' is missing, and '{}' needs it: download it into that folder",
           path, owner);
  }
  return read_shard(or_throw(file));
}

// Empty if the file is no index. Other text that opens with a brace is better told what it looks like than
// what is wrong with it as JSON, so only a file that claims to be an index is refused here.
std::optional<Index> index_in(Prefix& file) {
  if (sniff(file) != FileKind::Json) return std::nullopt;
  const bool claims_to_be_one =
      is_index_name(file.name()) ||
      file.first(std::min<uint64_t>(file.file_size(), 65536)).find("weight_map") != std::string_view::npos;
  Result<std::optional<Index>> index = result_of([&] { return parse_index(file); });
  if (!index && !claims_to_be_one && index.error().code() == ErrorCode::InvalidFormat) return std::nullopt;
  return or_throw(std::move(index));
}

// The index decides which shard's copy of a tensor counts. One that it doesn't list is kept, as other loaders
// do.
std::vector<Shard> read_indexed(const Index& index, const std::filesystem::path& path) {
  std::unordered_map<std::string_view, const std::string*> homes;
  for (const auto& [shard, names] : index) {
    for (const std::string& name : names) {
      if (homes.try_emplace(name, &shard).first->second != &shard)
        refuse_damaged(path.native(), fmt::format("it puts {} in two shards", quote(name)));
    }
  }
  std::vector<Shard> shards;
  for (const auto& listed : index) {
    auto& [file, header] =
        shards.emplace_back(read_expected_shard(path.parent_path() / listed.first, path.c_str()));
    std::erase_if(header.tensors, [&](const TensorInfo& tensor) {
      const auto home = homes.find(tensor.name);
      return home != homes.end() && home->second != &listed.first;
    });
    std::unordered_set<std::string_view> held;
    for (const TensorInfo& tensor : header.tensors) held.insert(tensor.name);
    for (const std::string& name : listed.second) {
      if (held.contains(name)) continue;
      refuse(ErrorCode::InvalidFormat,
             "'{}' lacks the tensor {}, which '{}' says it holds: download both again from one revision",
             file.name(), quote(name), path.native());
    }
    for (const std::string& name : listed.second) held.erase(name);
    if (!held.empty()) {
      header.warnings.push_back(fmt::format("'{}' holds tensors that the index doesn't list, such as {}.",
                                            file.name(), quote(*held.begin())));
    }
  }
  return shards;
}

}  // namespace

Shard read_shard(const File& file) {
  Prefix prefix(file);
  return {file, parse_header(prefix)};
}

std::vector<Shard> read_shards(const std::filesystem::path& path, bool by_name) {
  const File file = or_throw(File::open(path.native()));
  Prefix prefix(file);
  if (const std::optional<Index> index = index_in(prefix)) return read_indexed(*index, path);
  std::vector<Shard> shards;
  shards.push_back({file, parse_header(prefix)});
  const std::optional<NumberedName> name = NumberedName::from(path);
  const bool splits = shards.front().header.format == CheckpointFormat::Gguf
                          ? split_count(shards.front().header) > 1
                          : by_name;
  if (!name || !splits) return shards;
  // Some writers count from 0, and of those some end at the count and some before it.
  const uint64_t first = path == name->part(0) ? 0 : 1;
  std::error_code ignored;
  const bool ends_early =
      first == 0 && name->count > 0 && !std::filesystem::exists(name->part(name->count), ignored);
  if (ends_early) {
    shards.front().header.warnings.push_back(
        fmt::format("With no index, nothing tells whether '{}' should exist too.", name->part(name->count)));
  }
  for (uint64_t number = first; number <= name->count - (ends_early ? 1 : 0); ++number) {
    if (path != name->part(number)) shards.push_back(read_expected_shard(name->part(number), file.name()));
  }
  return shards;
}

}  // namespace weightlift::detail::checkpoint
