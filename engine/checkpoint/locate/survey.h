#pragma once

#include <list>
#include <optional>
#include <string>

#include "checkpoint/formats/format.h"
#include "checkpoint/locate/folder.h"
#include "checkpoint/locate/index.h"

namespace weightlift::detail::checkpoint {

// Something in a folder that could be opened as a model.
struct Candidate {
  enum class Kind { Single, Indexed, Numbered };

  // From its name alone. A numbered name stands for all of its parts.
  static Candidate named(const std::string& file);

  bool is_gguf() const { return through_shard_extension(file).ends_with(gguf_format().extension); }

  Kind kind;
  std::string file;   // Its only file, its index, or the first of its parts that is there.
  std::string label;  // For people. It never names one part of several, which would open alone.
  std::string stem;
  bool is_companion;
  std::string download{};  // If it is unfinished, the name that shows it.
  bool is_hollow = false;  // An index none of whose shards is there, or on its way.
  // What has been read of `file`, so that it needn't be read again. A broken index has neither.
  std::optional<Index> index{};
  std::optional<Scanned> header{};
};

// The candidates in a folder. A file whose name claims a model counts as one even if it is broken, so that
// opening it names the fault. A shard that an index lists is no candidate of its own.
class Survey {
 public:
  // Goes by the names in a folder that has been listed, which must outlive it. It reads only the indexes.
  explicit Survey(const Folder& folder);

  // Adds the files that only their content shows to be models, and lets headers say which are companions.
  // That opens every file, so it is for when names leave the choice open. Call it once at most.
  void look_inside();

  const Folder& folder() const { return folder_; }
  std::list<Candidate>& candidates() { return candidates_; }
  // The shards that no index lists, companions aside.
  std::vector<std::string> loose_files() const;

  // These hold only after look_inside(). The first is the largest file of weights that we can't read,
  // companions aside, and the second the path of a download whose name doesn't tell what it will become.
  const std::string& foreign_model() const { return foreign_model_.second; }
  const std::string& nameless_download() const { return nameless_download_; }

 private:
  void add_index(const std::string& name);
  void add_shard(const std::string& name);
  void add_download(const std::string& name, const std::string& target);
  void add_by_content(const std::string& name);

  const Folder& folder_;
  std::list<Candidate> candidates_;
  Folder::Names claimed_;
  Folder::Names loose_;
  std::pair<uint64_t, std::string> foreign_model_;  // With its size.
  std::string nameless_download_;
};

}  // namespace weightlift::detail::checkpoint
