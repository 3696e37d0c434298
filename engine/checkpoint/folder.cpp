#include "folder.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "index.h"
#include "refusal.h"
#include "shards.h"
#include "sniff.h"

namespace weightlift::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_pickle_name(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".ckpt");
}

// A download in progress starts as a model does.
bool is_partial_name(std::string_view name) {
  return name.ends_with(".part") || name.ends_with(".partial") || name.ends_with(".incomplete") ||
         name.ends_with(".crdownload");
}

// The names in a folder, by what they may be. One that claims to be a model counts, so that its fault is
// told.
struct Survey {
  void add(Engine& engine, const fs::path& path) {
    const std::string name = path.filename();
    const bool named_as_index = name.ends_with(".json") && name.find(".index.") != std::string::npos;
    Index index;
    const Result<FileKind> kind = catch_refusal([&] {
      const File file = or_refuse(File::open(path.native()));
      Prefix prefix(engine, file);
      const FileKind found = sniff(prefix);
      if (named_as_index && found == FileKind::Json) index = parse_index(prefix).value_or(Index());
      return found;
    });
    if (!kind && kind.error().code() == ErrorCode::OutOfResources) throw Refusal(kind.error());
    const bool is_shard = kind && (*kind == FileKind::Safetensors || *kind == FileKind::Gguf);
    if (is_shard || name.ends_with(".safetensors") || name.ends_with(".gguf")) {
      shards.insert(name);
    } else if (!index.empty() || (named_as_index && name.find("safetensors") != std::string::npos)) {
      indexes[name] = std::move(index);
    } else if (is_pickle_name(name)) {
      pickles.insert(name);
    }
  }

  std::vector<std::string> models() const {
    std::vector<std::string> found;
    std::set<std::string> unclaimed = shards;
    for (const auto& [name, index] : indexes) {
      const auto is_pickle = [&](const auto& listed) {
        return is_pickle_name(listed.first) && !shards.contains(listed.first);
      };
      if (std::any_of(index.begin(), index.end(), is_pickle)) continue;
      if (index.empty()) return {name};  // It is broken, so nothing says which shards are its own.
      found.push_back(name);
      for (const auto& listed : index) unclaimed.erase(listed.first);
    }
    std::set<std::string> families;
    for (const std::string& name : unclaimed) {
      const std::optional<NumberedName> numbered = NumberedName::from(name);
      if (!numbered || families.insert(numbered->part(1)).second) found.push_back(name);
    }
    return found;
  }

  std::set<std::string> shards;
  std::map<std::string, Index> indexes;
  std::set<std::string> pickles;
};

}  // namespace

fs::path find_model(Engine& engine, const fs::path& folder) {
  Survey survey;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (!name.starts_with('.') && !is_partial_name(name) && !entry->is_directory(ignored))
      survey.add(engine, entry->path());
  }
  if (error) {
    refuse(error == std::errc::permission_denied ? ErrorCode::PermissionDenied : ErrorCode::Io,
           "can't list the folder '{}' ({}): name the model's file in it", folder.native(), error.message());
  }
  const std::vector<std::string> models = survey.models();
  if (models.size() == 1) return folder / models.front();
  if (models.size() > 1) {
    refuse(ErrorCode::InvalidArgument, "the folder '{}' holds {} models ('{}'): name one of them",
           folder.native(), models.size(), fmt::format("{}", fmt::join(models, "', '")));
  }
  if (!survey.pickles.empty()) {
    refuse(ErrorCode::InvalidFormat,
           "the folder '{}' holds no safetensors or GGUF file, and by its name '{}' is a PyTorch pickle: "
           "convert it to safetensors",
           folder.native(), *survey.pickles.begin());
  }
  refuse(
      ErrorCode::NotFound,
      "the folder '{}' holds no safetensors or GGUF file: name the folder that does, or finish the download",
      folder.native());
}

}  // namespace weightlift::checkpoint
