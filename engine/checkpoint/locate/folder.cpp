#include "checkpoint/locate/folder.h"

#include "checkpoint/formats/format.h"
#include "checkpoint/locate/file_names.h"

namespace weightlift::detail::checkpoint {
namespace {

// Asking whether a name is a folder's takes a round trip for a link, and on some mounts for any name.
bool is_surely_a_file(const std::string& name) {
  return ends_with_any(name, {".json", ".md", ".txt", ".py", ".jinja", ".yaml", ".png", ".jpg",
                              ".gitattributes", "tokenizer.model", "LICENSE", "NOTICE"}) ||
         ((is_shard_name(name) || is_pickle_name(name)) && NumberedName::from(name));
}

}  // namespace

std::error_code Folder::list() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path_.empty() ? "." : path_, error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code ignored;
    (!is_surely_a_file(name) && entry->is_directory(ignored) ? subfolders_ : files_).insert(std::move(name));
  }
  if (error) *this = Folder(path_);
  is_listed_ = !error;
  return error;
}

bool Folder::shows(const std::string& name) const {
  return is_listed_ && name.find('/') == std::string::npos ? files_.contains(name) : exists(name);
}

bool Folder::exists(const std::string& name) const {
  std::error_code ignored;
  return std::filesystem::exists(path_ / name, ignored);
}

}  // namespace weightlift::detail::checkpoint
