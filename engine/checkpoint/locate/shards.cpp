#include "checkpoint/locate/shards.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "checkpoint/locate/downloads.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/headers.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// `owner` is the file that says it should exist.
[[noreturn]] void refuse_missing(const Folder& folder, const std::string& name, const std::string& owner) {
  if (is_pickle_name(name)) {
    refuse(
        ErrorCode::InvalidFormat,
        "'{}' lists PyTorch pickles such as '{}', which have no table of tensors to read: get the model as "
        "safetensors",
        folder.path_of(owner), folder.path_of(name));
  }
  const std::optional<std::string> download = download_of(folder, name);
  refuse(ErrorCode::NotFound, "the shard '{}' is missing, and '{}' needs it: {}", folder.path_of(name),
         folder.path_of(owner),
         download ? fmt::format("finish the download, since {} looks unfinished", quote(*download))
                  : "download it into that folder");
}

Scanned scan_shard(const Folder& folder, const std::string& name, const std::string& owner) {
  const Result<File> file = File::open_among_many(folder.path_of(name));
  if (!file && file.error().code() == ErrorCode::NotFound) refuse_missing(folder, name, owner);
  check_finished(folder, name, or_throw(file));
  return Scanned::from(Prefix(*file));
}

// Holds an index against its shards. The index decides which shard's copy of a tensor counts. One that it
// doesn't list is kept, as other loaders do.
class Comparison {
 public:
  Comparison(const Index& index, std::string path) : index_(index), path_(std::move(path)) {
    size_t shard = 0;
    for (const auto& listed : index) {
      for (const std::string& name : listed.second) {
        if (entries_.try_emplace(name, Entry{shard}).first->second.home != shard)
          refuse_damaged(path_, fmt::format("it puts {} in two shards", quote(name)));
      }
      ++shard;
    }
  }

  // `shards` are in the index's order.
  void apply_to(std::vector<Shard>& shards) {
    for (size_t shard = 0; shard < shards.size(); ++shard) note_tensors(shards[shard], shard);
    bool has_copies = false;
    for (size_t shard = 0; shard < shards.size(); ++shard) {
      has_copies |=
          0 < std::erase_if(shards[shard].header.tensors, [&](const TensorInfo& tensor) {
            const auto entry = entries_.find(tensor.name);
            return entry != entries_.end() && entry->second.is_at_home && entry->second.home != shard;
          });
    }
    auto shard = shards.begin();
    for (const auto& listed : index_) check_list(*shard++, listed.second, has_copies);
  }

 private:
  struct Entry {
    size_t home;
    bool is_at_home = false;
    bool is_held = false;
  };

  void note_tensors(Shard& shard, size_t number) {
    bool has_warned = false;
    for (const TensorInfo& tensor : shard.header.tensors) {
      if (const auto entry = entries_.find(tensor.name); entry != entries_.end()) {
        entry->second.is_held = true;
        entry->second.is_at_home |= entry->second.home == number;
      } else if (!std::exchange(has_warned, true)) {
        shard.header.warnings.push_back(
            fmt::format("'{}' holds tensors that the index doesn't list, such as {}.", shard.file.name(),
                        quote(tensor.name)));
      }
    }
  }

  // Tools drop tensors from a model and keep its index. But if others are there twice, or a shard has none of
  // its own, then a shard is from another save, and the absent tensors are part of the model.
  void check_list(Shard& shard, const std::vector<std::string>& names, bool has_copies) const {
    const auto is_absent = [&](const std::string& name) { return !entries_.at(name).is_held; };
    const auto has_moved = [&](const std::string& name) {
      const Entry& entry = entries_.at(name);
      return entry.is_held && !entry.is_at_home;
    };
    if (const auto absent = std::find_if(names.begin(), names.end(), is_absent); absent != names.end()) {
      const auto count = static_cast<size_t>(std::count_if(absent, names.end(), is_absent));
      if (has_copies || count == names.size()) {
        refuse(ErrorCode::InvalidFormat,
               "'{}' lacks the tensor {}, which '{}' says it holds: download the index and its shards again "
               "from one revision",
               shard.file.name(), quote(*absent), path_);
      }
      shard.header.warnings.push_back(
          fmt::format("No shard has the tensor {}{}, which '{}' puts in '{}'.", quote(*absent),
                      count > 1 ? fmt::format(" or {} more", count - 1) : "", path_, shard.file.name()));
    }
    if (const auto moved = std::find_if(names.begin(), names.end(), has_moved); moved != names.end()) {
      shard.header.warnings.push_back(
          fmt::format("'{}' puts tensors in '{}' that are in another shard, such as {}.", path_,
                      shard.file.name(), quote(*moved)));
    }
  }

  const Index& index_;
  std::string path_;
  std::unordered_map<std::string_view, Entry> entries_;
};

// Whether a numbered file is to be read with the others of its name.
bool has_other_parts(const Folder& folder, const std::string& name, const NumberedName& numbered,
                     const Outline& outline, bool found_in_folder) {
  if (!outline.split) return found_in_folder;
  if (!outline.split->holds_whole_model) return outline.split->count > 1;
  return outline.split->count > 1 && folder.has(numbered.part(name == numbered.part(1) ? 2 : 1));
}

}  // namespace

std::vector<Shard> read_indexed(const Folder& folder, const std::string& name, const Index& index) {
  Comparison comparison(index, folder.path_of(name));
  std::vector<const std::string*> names;
  for (const auto& listed : index) names.push_back(&listed.first);
  std::vector<Shard> shards =
      read_headers(names.size(), [&](size_t i) { return scan_shard(folder, *names[i], name); });
  comparison.apply_to(shards);
  return shards;
}

std::vector<Shard> read_parts(const Folder& folder, const std::string& name, Scanned header,
                              bool found_in_folder) {
  std::vector<std::string> names{name};
  std::optional<std::string> may_be_missing;
  if (const auto numbered = NumberedName::from(name);
      numbered && has_other_parts(folder, name, *numbered, header.outline, found_in_folder)) {
    // Some writers count from 0, and of those some end at the count and some before it.
    const uint64_t first = name == numbered->part(0) ? 0 : 1;
    if (first == 0 && numbered->count > 0 && !folder.has(numbered->part(numbered->count)))
      may_be_missing = numbered->part(numbered->count);
    for (uint64_t number = first; number <= numbered->count - (may_be_missing ? 1 : 0); ++number) {
      if (numbered->part(number) == name) continue;
      names.push_back(numbered->part(number));
      if (!folder.has(names.back())) break;  // Opening it names the cause. The count may be any number.
    }
    if (may_be_missing && download_of(folder, *may_be_missing)) refuse_missing(folder, *may_be_missing, name);
  }
  std::vector<Shard> shards = read_headers(names.size(), [&](size_t i) {
    return i == 0 ? std::move(header) : scan_shard(folder, names[i], name);
  });
  if (may_be_missing) {
    shards.front().header.warnings.push_back(fmt::format(
        "With no index, nothing tells whether '{}' should exist too.", folder.path_of(*may_be_missing)));
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (has_doubtful_name(names[i], /*was_named=*/!found_in_folder)) check_doubtful(shards[i]);
  }
  return shards;
}

std::vector<Shard> read_renamed(const Folder& folder, const std::vector<std::string>& names,
                                const Index& index) {
  Result<std::vector<Shard>> shards = result_of([&] {
    return read_headers(names.size(), [&](size_t i) { return scan_shard(folder, names[i], names[i]); });
  });
  if (!shards) return {};
  std::unordered_set<std::string_view> held;
  for (size_t i = 0; i < names.size(); ++i) {
    if (has_doubtful_name(names[i], /*was_named=*/false)) return {};
    for (const TensorInfo& tensor : (*shards)[i].header.tensors) {
      if (!held.insert(tensor.name).second) return {};
    }
  }
  const auto is_held = [&](const std::string& name) { return held.contains(name); };
  for (const auto& listed : index) {
    if (!std::all_of(listed.second.begin(), listed.second.end(), is_held)) return {};
  }
  return std::move(*shards);
}

}  // namespace weightlift::detail::checkpoint
