#include "checkpoint/locate/folder.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "checkpoint/formats/format.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/index.h"
#include "checkpoint/refusal.h"
#include "common/index_name.h"

namespace weightlift::detail::checkpoint {
namespace {

namespace fs = std::filesystem;

// The names in a folder, by what they may be. A file whose name claims a model counts as one even if it is
// broken, so that opening it names the fault.
struct Survey {
  void add(const fs::path& path) {
    const std::string name = path.filename();
    const bool named_as_index = is_index_name(name);
    Index index;
    const Result<FileKind> kind = result_of([&] {
      const File file = or_throw(File::open(path.native()));
      Prefix prefix(file);
      const FileKind found = sniff(prefix);
      if (named_as_index && found == FileKind::Json) index = parse_index(prefix).value_or(Index());
      return found;
    });
    if (!kind && kind.error().code() == ErrorCode::OutOfResources) throw Failure(kind.error());
    if ((kind && *kind == FileKind::Shard) || is_shard_name(name)) {
      shards.insert(name);
    } else if (!index.empty() || (named_as_index && name.find("safetensors") != std::string::npos)) {
      indexes[name] = std::move(index);
    } else if (std::error_code ignored; kind && is_foreign_name(name)) {
      largest_foreign = std::max(largest_foreign, {fs::file_size(path, ignored), path});
    }
  }

  std::vector<std::string> models() const {
    std::vector<std::string> found;
    std::set<std::string> unclaimed = shards;
    for (const auto& [name, index] : indexes) {
      const auto is_foreign = [&](const auto& listed) {
        return is_foreign_name(listed.first) && !shards.contains(listed.first);
      };
      if (std::any_of(index.begin(), index.end(), is_foreign)) continue;
      if (index.empty()) return {name};  // It is broken, so nothing says which shards are its own.
      found.push_back(name);
      for (const auto& listed : index) unclaimed.erase(listed.first);
    }
    std::set<std::string> families;
    for (const std::string& name : unclaimed) {
      const std::optional<NumberedName> numbered = NumberedName::from(name);
      if (!numbered || families.insert(numbered->before + numbered->after).second) found.push_back(name);
    }
    return found;
  }

  std::set<std::string> shards;
  std::map<std::string, Index> indexes;
  std::pair<uintmax_t, std::string> largest_foreign;
};

std::vector<fs::directory_entry> list(const fs::path& folder, std::error_code& error) {
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && !is_partial_name(name)) entries.push_back(*entry);
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

// It judges by the files' names, and opens none.
std::vector<std::string> subfolders_with_models(const std::vector<fs::directory_entry>& entries) {
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : entries) {
    std::error_code ignored;
    const std::vector<fs::directory_entry> inner = list(entry.path(), ignored);
    const auto is_model = [](const fs::directory_entry& file) { return is_shard_name(file.path().native()); };
    if (std::any_of(inner.begin(), inner.end(), is_model))
      found.push_back(entry.path().filename().native() + "/");
  }
  return found;
}

[[noreturn]] void ask_for_one(const fs::path& folder, const std::vector<std::string>& models,
                              std::string_view what) {
  refuse(ErrorCode::InvalidArgument, "the folder '{}' holds {} ('{}'): name one of them", folder.native(),
         what, fmt::format("{}", fmt::join(models, "', '")));
}

}  // namespace

fs::path find_model(const fs::path& folder) {
  std::error_code error;
  const std::vector<fs::directory_entry> entries = list(folder, error);
  if (error) {
    refuse(error == std::errc::permission_denied ? ErrorCode::PermissionDenied : ErrorCode::Io,
           "can't list the folder '{}' ({}): name the model's file in it", folder.native(), error.message());
  }
  Survey survey;
  for (const fs::directory_entry& entry : entries) {
    if (!entry.is_directory(error)) survey.add(entry.path());
  }
  const std::vector<std::string> models = survey.models();
  if (models.size() == 1) return folder / models.front();
  if (models.size() > 1) ask_for_one(folder, models, fmt::format("{} models", models.size()));
  if (const auto inner = subfolders_with_models(entries); !inner.empty())
    ask_for_one(folder, inner, "models only in subfolders");
  if (!survey.largest_foreign.second.empty())
    return survey.largest_foreign.second;  // Opening it gives an error that names its format.
  refuse(
      ErrorCode::NotFound,
      "the folder '{}' holds no safetensors or GGUF file: name the folder that does, or finish the download",
      folder.native());
}

}  // namespace weightlift::detail::checkpoint
