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

void protect(const char* path, Selection& selection) {
  if (struct stat status{}; stat(path, &status) == 0) selection.sources.push_back(status);
}

Result<File> open_window(const SelectionArguments& arguments, Cache cache, Selection& selection) {
  const Result<Source> source = open_source(arguments.source, cache);
  if (!source) return source.error();
  selection.sources.push_back(source->status);
  const uint64_t rest = source->file.size() - std::min(arguments.offset, source->file.size());
  return source->file.slice(arguments.offset, arguments.length.value_or(rest));
}

Result<Checkpoint> open_checkpoint(const SelectionArguments& arguments, Cache cache, Selection& selection) {
  if (is_descriptor(arguments.source) || arguments.offset != 0 || arguments.length) {
    const Result<File> window = open_window(arguments, cache, selection);
    if (!window) return window.error();
    return Checkpoint::from_shards({*window});
  }
  Result<Checkpoint> checkpoint = Checkpoint::open_variant(arguments.source, arguments.variant);
  if (!checkpoint) return checkpoint;
  protect(arguments.source.c_str(), selection);
  for (const File& shard : checkpoint->shards()) protect(shard.name(), selection);
  return checkpoint;
}

// In the checkpoint's order, and each once.
Result<std::set<const TensorInfo*>> matching(const Checkpoint& checkpoint,
                                             const SelectionArguments& arguments) {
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

Result<void> select_tensors(const SelectionArguments& arguments, Cache cache, Selection& selection) {
  const Result<Checkpoint> checkpoint = open_checkpoint(arguments, cache, selection);
  if (!checkpoint) return checkpoint.error();
  warn_of(*checkpoint);
  const Result<std::set<const TensorInfo*>> tensors = matching(*checkpoint, arguments);
  if (!tensors) return tensors.error();
  std::vector<TensorRequest> requests;
  for (const TensorInfo* tensor : *tensors) requests.push_back({tensor->name});
  const Result<TensorLayout> layout = checkpoint->lay_out(requests);
  if (!layout) return layout.error();
  selection.files = checkpoint->shards();
  selection.is_tensors = true;
  auto extent = layout->extents.begin();
  for (const TensorInfo* tensor : *tensors)
    selection.ranges.push_back({tensor->shard, tensor->offset, *extent++});
  selection.size = layout->size;
  selection.alignment = layout->alignment;
  return {};
}

Result<void> select_bytes(const SelectionArguments& arguments, Cache cache, Selection& selection) {
  const Result<File> file = open_window(arguments, cache, selection);
  if (!file) return file.error();
  Layout layout;
  const Result<Extent> place = layout.append(file->size(), 1, *file, 0);
  if (!place) return place.error();
  selection.files.push_back(*file);
  selection.ranges.push_back({0, 0, *place});
  selection.size = layout.size();
  selection.alignment = layout.alignment();
  return {};
}

}  // namespace

Result<Selection> Selection::open(const SelectionArguments& arguments, Cache cache) {
  if (!arguments.tensors.empty() || !arguments.variant.empty() || names_many_files(arguments.source))
    return open_tensors(arguments, cache);
  Selection selection;
  if (auto selected = select_bytes(arguments, cache, selection); !selected) return selected.error();
  return selection;
}

Result<Selection> Selection::open_tensors(const SelectionArguments& arguments, Cache cache) {
  Selection selection;
  if (auto selected = select_tensors(arguments, cache, selection); !selected) return selected.error();
  return selection;
}

// A checkpoint doesn't say which index it found in a folder.
void Selection::protect_indexes(const std::string& source) {
  std::error_code ignored;
  if (is_descriptor(source) || !std::filesystem::is_directory(source, ignored)) return;
  const std::filesystem::path shard = files.front().name();
  for (const std::filesystem::path& folder : {std::filesystem::path(source), shard.parent_path()}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      if (detail::is_index_name(entry.path().native())) protect(entry.path().c_str(), *this);
    }
  }
}

}  // namespace weightlift::command
