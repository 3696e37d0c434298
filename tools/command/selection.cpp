#include "selection.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "common/index_name.h"
#include "source.h"
#include "warnings.h"

namespace weightlift::command {
namespace {

Result<File> open_window(const LoadArguments& arguments, Selection& selection) {
  const Result<Source> source = open_source(arguments.source, arguments.cache.value_or(Cache::Auto));
  if (!source) return source.error();
  selection.sources.push_back(source->status);
  const uint64_t rest = source->file.size() - std::min(arguments.offset, source->file.size());
  return source->file.slice(arguments.offset, arguments.length.value_or(rest));
}

Result<Checkpoint> open_checkpoint(const LoadArguments& arguments, Selection& selection) {
  if (is_descriptor(arguments.source) || arguments.offset != 0 || arguments.length) {
    const Result<File> window = open_window(arguments, selection);
    if (!window) return window.error();
    return Checkpoint::from_shards({*window});
  }
  Result<Checkpoint> checkpoint = Checkpoint::open_variant(arguments.source, arguments.variant);
  if (!checkpoint) return checkpoint;
  const auto protect = [&](const char* path) {
    if (struct stat status{}; stat(path, &status) == 0) selection.sources.push_back(status);
  };
  protect(arguments.source.c_str());
  for (const File& shard : checkpoint->shards()) protect(shard.name());
  // The checkpoint doesn't say which index it found in a folder.
  std::error_code ignored;
  const bool may_overwrite =
      (arguments.output || arguments.trace) && std::filesystem::is_directory(arguments.source, ignored);
  if (!may_overwrite) return checkpoint;
  const std::filesystem::path shard = checkpoint->shards().front().name();
  for (const std::filesystem::path& folder : {std::filesystem::path(arguments.source), shard.parent_path()}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      if (detail::is_index_name(entry.path().native())) protect(entry.path().c_str());
    }
  }
  return checkpoint;
}

// In the checkpoint's order, and each once.
Result<std::set<const TensorInfo*>> matching(const Checkpoint& checkpoint, const LoadArguments& arguments) {
  std::set<const TensorInfo*> chosen;
  for (const std::string& pattern :
       arguments.tensors.empty() ? std::vector<std::string>{"*"} : arguments.tensors) {
    const Result<std::vector<TensorRequest>> matches = checkpoint.select(pattern);
    if (!matches) return matches.error();
    if (matches->empty() && pattern != "*") {
      return Error(ErrorCode::NotFound,
                   fmt::format("no tensor in '{}' matches '{}': 'weightlift inspect' lists their names",
                               arguments.source, pattern));
    }
    for (const TensorRequest& match : *matches) chosen.insert(checkpoint.find(match.name));
  }
  return chosen;
}

Result<void> select_tensors(const LoadArguments& arguments, Selection& selection) {
  const Result<Checkpoint> checkpoint = open_checkpoint(arguments, selection);
  if (!checkpoint) return checkpoint.error();
  warn_of(*checkpoint);
  const Result<std::set<const TensorInfo*>> tensors = matching(*checkpoint, arguments);
  if (!tensors) return tensors.error();
  std::vector<TensorRequest> requests;
  for (const TensorInfo* tensor : *tensors) requests.push_back({tensor->name});
  const Result<TensorLayout> layout = checkpoint->lay_out(requests);
  if (!layout) return layout.error();
  auto extent = layout->extents.begin();
  for (const TensorInfo* tensor : *tensors)
    selection.ranges.push_back({checkpoint->shards()[tensor->shard], tensor->offset, *extent++});
  selection.size = layout->size;
  selection.alignment = layout->alignment;
  return {};
}

Result<void> select_bytes(const LoadArguments& arguments, Selection& selection) {
  const Result<File> file = open_window(arguments, selection);
  if (!file) return file.error();
  Layout layout;
  const Result<Extent> place = layout.append(file->size(), 1, *file, 0);
  if (!place) return place.error();
  selection.ranges.push_back({*file, 0, *place});
  selection.size = layout.size();
  selection.alignment = layout.alignment();
  return {};
}

}  // namespace

Result<Selection> Selection::open(const LoadArguments& arguments) {
  Selection selection;
  selection.is_tensors =
      !arguments.tensors.empty() || !arguments.variant.empty() || names_many_files(arguments.source);
  const Result<void> selected = (selection.is_tensors ? select_tensors : select_bytes)(arguments, selection);
  if (!selected) return selected.error();
  return selection;
}

}  // namespace weightlift::command
