#include "checkpoint/locate/survey.h"

#include <algorithm>

#include "checkpoint/locate/downloads.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/refusal.h"
#include "common/index_name.h"

namespace weightlift::detail::checkpoint {
namespace {

// More than this many are left to their names: a folder of quantisations has megabytes in each header.
constexpr size_t kMostHeadersCompared = 4;

// Empty if the file can't be had or `read` refuses it. Only a lack of resources is worth stopping for.
template <typename Read>
auto try_reading(const std::string& path, const Read& read) {
  std::optional<std::invoke_result_t<Read, Prefix>> found;
  try {
    found.emplace(read(Prefix(or_throw(File::open_among_many(path)))));
  } catch (const Failure& failure) {
    if (failure.error().code() == ErrorCode::OutOfResources) throw;
  }
  return found;
}

}  // namespace

Candidate Candidate::named(const std::string& file) {
  const bool is_index = is_index_name(file);
  const std::optional<NumberedName> numbered = is_index ? std::nullopt : NumberedName::from(file);
  const std::string stem = stem_of(file);
  return {.kind = is_index   ? Kind::Indexed
                  : numbered ? Kind::Numbered
                             : Kind::Single,
          .file = file,
          .label = numbered ? numbered->pattern() : file,
          .stem = stem,
          .is_companion = is_companion_stem(stem)};
}

Survey::Survey(const Folder& folder) : folder_(folder) {
  for (const std::string& name : folder.files()) {
    if (!name.starts_with('.') && is_index_name(name)) add_index(name);
  }
  for (const std::string& name : folder.files()) {
    if (!name.starts_with('.') && is_shard_name(name) && !claimed_.contains(name) && !download_target(name))
      add_shard(name);
  }
  for (const Folder::Names* names : {&folder.files(), &folder.subfolders()}) {
    for (const std::string& name : *names) {
      if (const auto target = download_target(name); target && !claimed_.contains(name))
        add_download(name, *target);
    }
  }
}

void Survey::add_index(const std::string& name) {
  Candidate candidate = Candidate::named(name);
  if (auto read = try_reading(folder_.path_of(name), [](Prefix file) { return parse_index(file); }))
    candidate.index = std::move(*read);
  if (candidate.index) {
    const auto is_foreign = [&](const auto& listed) {
      const auto kind_of = [](Prefix file) { return sniff(file); };
      return is_foreign_name(listed.first) &&
             try_reading(folder_.path_of(listed.first), kind_of) != FileKind::Shard;
    };
    const auto has_come = [&](const auto& listed) {
      return folder_.has(listed.first) || download_of(folder_, listed.first);
    };
    if (std::any_of(candidate.index->begin(), candidate.index->end(), is_foreign)) return;
    candidate.is_hollow = std::none_of(candidate.index->begin(), candidate.index->end(), has_come);
    for (const auto& listed : *candidate.index) claimed_.insert(listed.first);
  }
  const bool claims_a_model = name.find("safetensors") != std::string::npos;
  if (claims_a_model || (candidate.index && !candidate.is_hollow))
    candidates_.push_back(std::move(candidate));
}

void Survey::add_shard(const std::string& name) {
  Candidate candidate = Candidate::named(name);
  if (!candidate.is_companion) loose_.insert(name);
  const auto is_same = [&](const Candidate& other) { return other.label == candidate.label; };
  if (std::any_of(candidates_.begin(), candidates_.end(), is_same)) return;
  candidate.download = control_file_of(folder_, name).value_or("");
  candidates_.push_back(std::move(candidate));
}

// Where the save that it belongs to is a candidate already, opening that tells whether anything is missing.
void Survey::add_download(const std::string& name, const std::string& target) {
  if ((!is_shard_name(target) && !is_foreign_name(target)) || claimed_.contains(target)) return;
  Candidate candidate = Candidate::named(target);
  const auto is_same = [&](const Candidate& other) {
    return other.stem == candidate.stem && other.is_gguf() == candidate.is_gguf() && !other.is_hollow;
  };
  if (std::any_of(candidates_.begin(), candidates_.end(), is_same) || folder_.shows(target)) return;
  candidate.download = name;
  candidates_.push_back(std::move(candidate));
}

void Survey::look_inside() {
  for (const std::string& name : folder_.files()) {
    if (!name.starts_with('.') && !is_shard_name(name) && !is_index_name(name) && !claimed_.contains(name))
      add_by_content(name);
  }
  if (nameless_download_.empty()) nameless_download_ = hub_download_for(folder_).value_or("");
  if (candidates_.size() > kMostHeadersCompared) return;
  for (Candidate& candidate : candidates_) {
    if (candidate.kind != Candidate::Kind::Single || !candidate.download.empty()) continue;
    candidate.header = try_reading(folder_.path_of(candidate.file), Scanned::from);
    if (candidate.header)
      candidate.is_companion = candidate.header->outline.is_companion.value_or(candidate.is_companion);
  }
}

void Survey::add_by_content(const std::string& name) {
  const std::string finished(through_shard_extension(name));
  const std::optional<std::string> target = download_target(name);
  // A copy or a download of a file that is there, or one that its name has told of.
  if ((!finished.empty() && (target || folder_.shows(finished))) || (target && is_foreign_name(*target)))
    return;
  const auto found = try_reading(folder_.path_of(name),
                                 [](Prefix file) { return std::pair(sniff(file), file.file_size()); });
  if (!found) return;
  const auto [kind, size] = *found;
  if (target) {
    if (kind == FileKind::Shard || kind == FileKind::Zeros) nameless_download_ = folder_.path_of(name);
  } else if (kind == FileKind::Shard) {
    add_shard(name);
  } else if (kind == FileKind::Zeros && !finished.empty()) {
    add_download(name, finished);
  } else if (is_foreign_name(name) && !is_companion_stem(stem_of(name))) {
    foreign_model_ = std::max(foreign_model_, {size, name});
  }
}

std::vector<std::string> Survey::loose_files() const { return {loose_.begin(), loose_.end()}; }

}  // namespace weightlift::detail::checkpoint
