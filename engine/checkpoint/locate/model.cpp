#include "checkpoint/locate/model.h"

#include <algorithm>

#include "checkpoint/locate/choice.h"
#include "checkpoint/locate/downloads.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/shards.h"
#include "checkpoint/locate/subfolders.h"
#include "checkpoint/refusal.h"
#include "common/index_name.h"
#include "common/text_start.h"

namespace weightlift::detail::checkpoint {
namespace {

using Model = std::shared_ptr<const Contents>;
using Warnings = std::vector<std::string>;

// Empty if the file is no index. Other text that opens with a brace is better told what it looks like than
// what is wrong with it as JSON, so only a file that claims to be an index is refused here.
std::optional<Index> index_in(Prefix& file) {
  const FileKind kind = sniff(file);
  if (kind == FileKind::Shard) return std::nullopt;
  std::string start(file.first(std::min<uint64_t>(file.file_size(), 65536)));
  const bool is_text = kind == FileKind::Json || !as_text(start).empty();
  std::erase(start, '\0');  // So that it may be UTF-16.
  const bool has_map = is_text && start.find("weight_map") != std::string::npos;
  const bool has_name = is_index_name(file.name());
  if (kind != FileKind::Json && (!has_map || !has_name)) return std::nullopt;
  const bool claims_to_be_one = has_map || has_name;
  Result<std::optional<Index>> index = result_of([&] { return parse_index(file); });
  if (!index && !claims_to_be_one && index.error().code() == ErrorCode::InvalidFormat) return std::nullopt;
  return or_throw(std::move(index));
}

// Sets the candidate's index or its header, unless the survey has.
void read_first_file(const Folder& folder, const std::string& path, Candidate& model) {
  if (model.index || model.header) return;
  Prefix file(or_throw(File::open_among_many(path)));
  check_finished(folder, model.file, file.file());
  model.index = index_in(file);
  if (!model.index) model.header = Scanned::from(std::move(file));
}

std::vector<Shard> read_shards(const Folder& folder, Candidate& model, bool found_in_folder) {
  if (!model.download.empty() && !folder.has(model.file))
    refuse_unfinished(folder.path().native(), folder.path_of(model.download));
  read_first_file(folder, folder.path_of(model.file), model);
  if (model.header) return read_parts(folder, model.file, std::move(*model.header), found_in_folder);
  const Index& index =
      model.index.value();  // NOLINT(bugprone-unchecked-optional-access): one of them is set.
  if (model.file.find('/') == std::string::npos) return read_indexed(folder, model.file, index);
  // config.json may name an index in a subfolder.
  const std::filesystem::path path = folder.path_of(model.file);
  return read_indexed(Folder(path.parent_path()), path.filename(), index);
}

// An index whose shards are all gone is still good for checking the files that are there. A variant's is
// not, since any other variant has the same tensors.
Model read_chosen(Survey& survey, Candidate& model, Warnings warnings) {
  const Folder& folder = survey.folder();
  if (model.is_hollow && model.index && !is_standard_variant(model.stem)) {
    const std::vector<std::string> loose = survey.loose_files();
    if (std::vector<Shard> renamed = read_renamed(folder, loose, *model.index); !renamed.empty()) {
      warnings.push_back(hollow_index_warning(folder.path_of(model.file),
                                              "the files that hold its tensors, " + quote_all(loose)));
      return Contents::join(std::move(renamed), std::move(warnings));
    }
  }
  return Contents::join(read_shards(folder, model, /*found_in_folder=*/true), std::move(warnings));
}

Folder listed(const std::filesystem::path& path) {
  Folder folder(path);
  if (const std::error_code error = folder.list()) {
    refuse(error == std::errc::permission_denied ? ErrorCode::PermissionDenied : ErrorCode::Io,
           "can't list the folder '{}' ({}): name the model's index, or its file if it has only one",
           path.native(), error.message());
  }
  return folder;
}

Model read_folder(const std::filesystem::path& path, std::string variant) {
  Folder folder = listed(path);
  if (const auto snapshot = hub_snapshot(folder)) folder = listed(*snapshot);
  while (true) {
    Survey survey(folder);
    Choice choice =
        variant.empty() ? choose_model(survey) : choose_variant(survey, std::exchange(variant, {}));
    if (choice.model != nullptr) return read_chosen(survey, *choice.model, std::move(choice.warnings));
    folder = listed(folder.path() / choice.subfolder);
  }
}

Model read_file(const std::string& path) {
  const size_t name_start = path.rfind('/') + 1;
  Folder folder(path.substr(0, name_start));
  Candidate model{.kind = Candidate::Kind::Single,
                  .file = path.substr(name_start),
                  .label = {},
                  .stem = {},
                  .is_companion = false};
  read_first_file(folder, path, model);
  // A folder may be large, or closed to us, so it is listed only for a model of several files.
  if (model.index || (model.header && model.header->outline.split.value_or(Split()).count > 1))
    folder.list_if_possible();
  const auto is_there = [&](const auto& shard) { return folder.has(shard.first); };
  if (model.index && std::none_of(model.index->begin(), model.index->end(), is_there)) {
    Survey survey(folder);
    for (Candidate& index : survey.candidates()) {
      if (index.file != model.file || !index.is_hollow) continue;
      Candidate* successor = successor_of(survey, index);
      if (successor == nullptr) return read_chosen(survey, index, {});
      return read_chosen(survey, *successor, {hollow_index_warning(path, quote(successor->label))});
    }
  }
  return Contents::join(read_shards(folder, model, /*found_in_folder=*/false));
}

}  // namespace

Model read_model(std::string_view path, std::string_view variant) {
  std::error_code ignored;  // Opening it as a file tells the cause.
  if (path.find('\0') == std::string_view::npos && std::filesystem::is_directory(path, ignored))
    return read_folder(path, std::string(variant));
  if (variant.empty()) return read_file(std::string(path));
  or_throw(File::open(path));
  refuse(ErrorCode::InvalidArgument, "'{}' is a file, so it has no variant {}: name the model's folder", path,
         quote(variant));
}

}  // namespace weightlift::detail::checkpoint
