#include "shards.h"

#include <unordered_map>
#include <unordered_set>

#include "index.h"
#include "refusal.h"
#include "sniff.h"

namespace weightlift::detail::checkpoint {
namespace {

// `owner` is the file that says it should exist.
Shard read_expected_shard(Engine& engine, const std::string& path, const char* owner) {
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
  return read_shard(engine, or_refuse(file));
}

// Other text that opens with a brace is better told what it looks like than what is wrong with it as JSON.
bool may_be_index(Prefix& file) {
  const std::string_view start = file.first(std::min<uint64_t>(file.file_size(), 65536));
  return file.name().find(".index.") != std::string::npos ||
         start.find("weight_map") != std::string_view::npos;
}

// The index decides which shard's copy of a tensor counts. One that it doesn't list is kept, as other loaders
// do.
std::vector<Shard> read_indexed(Engine& engine, const Index& index, const std::filesystem::path& path) {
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
        shards.emplace_back(read_expected_shard(engine, path.parent_path() / listed.first, path.c_str()));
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

std::optional<NumberedName> NumberedName::from(const std::string& path) {
  constexpr const char* kDigits = "0123456789";
  constexpr size_t kMostDigits = 9;
  const size_t of = path.rfind("-of-");
  if (of == std::string::npos || of == 0 || path.find('/', of) != std::string::npos) return std::nullopt;
  const size_t start = path.find_last_not_of(kDigits, of - 1) + 1;
  const size_t count_digits = std::min(path.find_first_not_of(kDigits, of + 4), path.size()) - (of + 4);
  if (start == of || count_digits == 0 || count_digits > kMostDigits) return std::nullopt;
  return NumberedName{path.substr(0, start), path[start] == '0' ? of - start : 1,
                      std::stoull(path.substr(of + 4, count_digits)), path.substr(of)};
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

Shard read_shard(Engine& engine, const File& file) {
  Prefix prefix(engine, file);
  return {file, parse_header(prefix)};
}

std::vector<Shard> read_shards(Engine& engine, const std::filesystem::path& path, bool by_name) {
  const File file = or_refuse(File::open(path.native()));
  Prefix prefix(engine, file);
  if (sniff(prefix) == FileKind::Json && may_be_index(prefix)) {
    if (const std::optional<Index> index = parse_index(prefix)) return read_indexed(engine, *index, path);
  }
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
    if (path != name->part(number))
      shards.push_back(read_expected_shard(engine, name->part(number), file.name()));
  }
  return shards;
}

}  // namespace weightlift::detail::checkpoint
