#include "checkpoint/locate/downloads.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Of aria2, axel, lftp and mt-downloader.
constexpr std::array<std::string_view, 4> kControlSuffixes{".aria2", ".st", ".lftp-pget-status", ".mtd"};

// Of browsers, download managers, torrent clients, cloud tools and model runners.
constexpr std::array<std::string_view, 22> kUnfinishedSuffixes{
    ".part",     ".partial",     "-partial",    ".incomplete",  ".crdownload",
    ".download", ".downloading", ".opdownload", ".fdmdownload", ".downloadInProgress",
    ".dtapart",  ".filepart",    ".crswap",     ".tmp",         ".temp",
    "_.gstmp",   "._COPYING_",   ".!qB",        ".!ut",         ".bc!",
    ".xltd",     ".td"};

std::optional<std::string_view> without_suffix(std::string_view name,
                                               std::span<const std::string_view> suffixes) {
  for (const std::string_view suffix : suffixes) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  return std::nullopt;
}

// rsync writes to .NAME.XXXXXX, and azcopy to .azDownload-UUID-NAME.
std::optional<std::string_view> target_of_hidden(std::string_view name) {
  constexpr size_t kRsyncSuffix = std::string_view(".XXXXXX").size();
  constexpr size_t kAzcopyPrefix = std::string_view(".azDownload--").size() + 36;
  if (name.starts_with(".azDownload-") && name.size() > kAzcopyPrefix) return name.substr(kAzcopyPrefix);
  const std::string_view target = through_shard_extension(name);
  if (name.starts_with('.') && !target.empty() && name.size() == target.size() + kRsyncSuffix &&
      name[target.size()] == '.' && !name.starts_with("._") && !name.ends_with(".sha256")) {
    return target.substr(1);
  }
  return std::nullopt;
}

std::optional<std::string> first_incomplete_in(const std::filesystem::path& path) {
  Folder folder(path);
  folder.list_if_possible();
  for (const std::string& name : folder.files()) {
    if (name.ends_with(".incomplete")) return folder.path_of(name);
  }
  return std::nullopt;
}

bool has_holes(const File& file) {
  const UniqueFd fd(open(file.name(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const off_t hole = fd ? lseek(fd.get(), 0, SEEK_HOLE) : -1;
  return hole >= 0 && static_cast<uint64_t>(hole) < file.size();
}

bool ends_in_zeros(const Shard& shard) {
  constexpr uint64_t kBytesLookedAt = 64;
  const auto last = std::find_if(shard.header.tensors.rbegin(), shard.header.tensors.rend(),
                                 [](const TensorInfo& tensor) { return tensor.bytes > 0; });
  if (last == shard.header.tensors.rend()) return false;
  std::string end(static_cast<size_t>(std::min(last->bytes, kBytesLookedAt)), '\0');
  or_throw(shard.file.read(last->offset + last->bytes - end.size(), end.data(), end.size()));
  return is_all_zeros(end);
}

}  // namespace

std::optional<std::string> download_target(const std::string& name) {
  if (const auto target = target_of_hidden(name)) return std::string(*target);
  if (is_shard_name(name)) {  // As in model.tmp.safetensors.
    const size_t extension = name.rfind('.');
    const auto start = without_suffix(std::string_view(name).substr(0, extension), kUnfinishedSuffixes);
    if (!start || name[start->size()] != '.') return std::nullopt;
    return std::string(*start) + name.substr(extension);
  }
  auto target = without_suffix(name, kUnfinishedSuffixes);
  // Only after a model's whole name, since some people save safetensors as NAME.st.
  if (const auto controlled = without_suffix(name, kControlSuffixes);
      controlled && is_shard_name(*controlled))
    target = controlled;
  if (!target) return std::nullopt;
  // Some put a number or their own name before the suffix.
  const std::string_view shard = through_shard_extension(*target);
  std::string_view finished = shard.empty() || target->ends_with(".json") ? *target : shard;
  for (const std::string_view prefix : {".syncthing.", "downloading_", "."}) {
    if (finished.starts_with(prefix)) finished.remove_prefix(prefix.size());
  }
  return std::string(finished);
}

std::optional<std::string> control_file_of(const Folder& folder, const std::string& name) {
  for (const std::string_view suffix : kControlSuffixes) {
    if (std::string control = name + std::string(suffix); folder.shows(control)) return control;
  }
  return std::nullopt;
}

std::optional<std::string> download_of(const Folder& folder, const std::string& name) {
  // Safari keeps a download in a folder. A suffix that we don't know may be a downloader's too.
  constexpr std::array<std::string_view, 5> kNoteSuffixes{".json", ".lock", ".metadata", ".sha256", ".md5"};
  for (const Folder::Names* names : {&folder.files(), &folder.subfolders()}) {
    for (const std::string& other : *names) {
      if (other == name || other.find(name) == std::string::npos) continue;
      if (download_target(other) == name ||
          (other.starts_with(name) && !without_suffix(other, kNoteSuffixes)))
        return other;
    }
  }
  return std::nullopt;
}

std::optional<std::string> hub_download_for(const Folder& folder) {
  if (folder.subfolders().contains(".cache"))
    return first_incomplete_in(folder.path() / ".cache/huggingface/download");
  std::error_code ignored;
  const std::filesystem::path parent = std::filesystem::canonical(folder.path() / ".", ignored).parent_path();
  return parent.filename() == "snapshots" ? first_incomplete_in(parent.parent_path() / "blobs")
                                          : std::nullopt;
}

void check_finished(const Folder& folder, const std::string& name, const File& file) {
  // Firefox holds the final name with an empty file.
  if (const auto download = file.size() == 0 ? download_of(folder, name) : std::nullopt) {
    refuse(ErrorCode::Truncated, "'{}' is empty, and {} is an unfinished download of it: finish the download",
           folder.path_of(name), quote(*download));
  }
  if (const std::optional<std::string> control = control_file_of(folder, name)) {
    refuse(ErrorCode::Truncated,
           "'{}' is an unfinished download, since {} lies beside it: finish the download, or if it is whole, "
           "remove that file",
           folder.path_of(name), quote(*control));
  }
}

bool has_doubtful_name(const std::string& name, bool was_named) {
  if (through_shard_extension(name).empty()) return false;
  return download_target(name) || (!was_named && !is_shard_name(name));
}

void check_doubtful(Shard& shard) {
  if (ends_in_zeros(shard) || has_holes(shard.file)) {
    refuse(ErrorCode::Truncated,
           "'{}' looks like an unfinished download, by its name and a stretch of zeros: finish the download, "
           "or if the file is whole, give it a model's usual name",
           shard.file.name());
  }
  shard.header.warnings.push_back(fmt::format(
      "'{}' is named as an unfinished download may be, though it looks whole.", shard.file.name()));
}

}  // namespace weightlift::detail::checkpoint
