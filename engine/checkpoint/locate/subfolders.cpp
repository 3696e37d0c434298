#include "checkpoint/locate/subfolders.h"

#include <algorithm>

#include "checkpoint/formats/format.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/text_file.h"
#include "checkpoint/refusal.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

std::string revision_in(const std::string& path) {
  const File whole = or_throw(File::open(path));
  Prefix file(or_throw(whole.slice(0, std::min(whole.size(), kStartBytes))));
  std::string converted;
  const std::string_view text = as_text(text_of(file, converted));
  return std::string(text.substr(0, text.find_last_not_of(kJsonSpace) + 1));
}

}  // namespace

std::optional<std::filesystem::path> hub_snapshot(const Folder& folder) {
  const Folder::Names& inner = folder.subfolders();
  if (!inner.contains("snapshots") || (!inner.contains("refs") && !inner.contains("blobs")) ||
      std::any_of(folder.files().begin(), folder.files().end(), is_shard_name)) {
    return std::nullopt;
  }
  Folder snapshots(folder.path() / "snapshots");
  snapshots.list_if_possible();
  if (folder.has("refs/main")) {
    const std::string revision = revision_in(folder.path_of("refs/main"));
    if (snapshots.subfolders().contains(revision)) return snapshots.path() / revision;
    refuse(ErrorCode::NotFound, "'{}' names the snapshot {}, which is not in '{}': download the model again",
           folder.path_of("refs/main"), quote(revision), snapshots.path().native());
  }
  const Folder::Names& revisions = snapshots.subfolders();
  if (revisions.size() == 1) return snapshots.path() / *revisions.begin();
  if (revisions.empty())
    refuse(ErrorCode::NotFound, "'{}' is empty: download the model", snapshots.path().native());
  refuse(ErrorCode::InvalidArgument,
         "'{}' holds {} snapshots ({}), and there is no refs/main: name one of them",
         snapshots.path().native(), revisions.size(), quote_all({revisions.begin(), revisions.end()}));
}

bool is_pipeline(const Folder& folder) {
  return folder.shows("model_index.json") || folder.shows("modular_model_index.json");
}

std::vector<std::string> subfolders_with_models(const Folder& folder) {
  const bool in_pipeline = is_pipeline(folder);
  const auto is_model = [&](const std::string& file) {
    if (file.starts_with('.')) return false;
    const bool has_shards_name = !through_shard_extension(file).empty();
    return in_pipeline ? has_shards_name || is_foreign_name(file)
                       : has_shards_name && !is_companion_stem(stem_of(file));
  };
  std::vector<std::string> found;
  for (const std::string& name : folder.subfolders()) {
    Folder inner(folder.path() / name);
    if (name.starts_with('.') || inner.list()) continue;
    if (std::any_of(inner.files().begin(), inner.files().end(), is_model)) found.push_back(name + "/");
  }
  return found;
}

}  // namespace weightlift::detail::checkpoint
