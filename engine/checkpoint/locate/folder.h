#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <system_error>

namespace weightlift::detail::checkpoint {

// The names in a folder. On a mount, one listing costs less than asking about a few of them.
class Folder {
 public:
  using Names = std::set<std::string, std::less<>>;

  // It has no names until list() is called. An empty path is the working folder.
  explicit Folder(std::filesystem::path path) : path_(std::move(path)) {}

  // After an error, it is as if it had never been listed.
  std::error_code list();
  void list_if_possible() { [[maybe_unused]] const std::error_code ignored = list(); }

  const std::filesystem::path& path() const { return path_; }
  std::string path_of(std::string_view name) const { return path_ / name; }

  // Hidden ones too. A link counts as what it leads to, and a broken one as a file.
  const Names& files() const { return files_; }
  const Names& subfolders() const { return subfolders_; }

  // Whether the listing has that file. Without a listing, or for a path into a subfolder, the system is
  // asked.
  bool shows(const std::string& name) const;
  // The system has the last word on an absence, since a mount's listing may be old, or ignore case.
  bool has(const std::string& name) const { return files_.contains(name) || exists(name); }

 private:
  bool exists(const std::string& name) const;

  std::filesystem::path path_;
  bool is_listed_ = false;
  Names files_;
  Names subfolders_;
};

}  // namespace weightlift::detail::checkpoint
