#include "checkpoint/locate/choice.h"

#include <algorithm>
#include <array>

#include "checkpoint/locate/config.h"
#include "checkpoint/locate/file_names.h"
#include "checkpoint/locate/subfolders.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

using Candidates = std::vector<Candidate*>;
using Kind = Candidate::Kind;

// Of several saves under one stem, the lowest is loaded. transformers looks for the one file before the
// index, and diffusers the other way round.
int rank_of(const Candidate& candidate) {
  const bool file_comes_first =
      candidate.stem == kTransformersStem || is_variant_of(candidate.stem, kTransformersStem);
  if (candidate.is_hollow) return 4;
  if (candidate.kind == Kind::Numbered) return 3;
  return candidate.kind == Kind::Indexed ? 1 : file_comes_first ? 0 : 2;
}

bool are_saves_of_one_model(const Candidate& a, const Candidate& b) {
  return a.stem == b.stem && a.is_gguf() == b.is_gguf();
}

Candidates without_leftovers(Candidates candidates) {
  const Candidates all = candidates;
  std::erase_if(candidates, [&](const Candidate* each) {
    return std::any_of(all.begin(), all.end(), [&](const Candidate* other) {
      return are_saves_of_one_model(*each, *other) && rank_of(*other) < rank_of(*each);
    });
  });
  return candidates;
}

// Like std::erase_if, but it leaves a list alone that it would empty.
template <typename Predicate>
void set_aside(Candidates& candidates, const Predicate& predicate) {
  if (!std::all_of(candidates.begin(), candidates.end(), predicate)) std::erase_if(candidates, predicate);
}

template <typename Predicate>
Candidates those_of(Survey& survey, const Predicate& predicate) {
  Candidates found;
  for (Candidate& candidate : survey.candidates()) {
    if (predicate(candidate)) found.push_back(&candidate);
  }
  return without_leftovers(std::move(found));
}

std::vector<std::string> labels_of(const Candidates& candidates) {
  std::vector<std::string> labels;
  for (const Candidate* candidate : candidates) labels.push_back(candidate->label);
  return labels;
}

class Chooser {
 public:
  explicit Chooser(Survey& survey) : survey_(survey), folder_(survey.folder()) {
    if (survey.candidates().size() > 1) config_ = Config::of(folder_);
  }

  Choice model() {
    if (!config_.weights.empty() && !is_foreign_name(config_.weights)) return take(named_by_config());
    Candidate* standard = standard_model("");
    if (standard != nullptr && !standard->is_hollow) return take(*standard);

    survey_.look_inside();
    Candidates models = those_of(survey_, [](const Candidate& each) { return !each.is_companion; });
    if (standard != nullptr) return in_place_of(*standard, std::move(models));
    set_aside(models, [](const Candidate* each) { return each->is_hollow; });
    if (models.empty()) return lone_companion();
    const Candidates all = models;
    set_aside(models, [&](const Candidate* each) {
      return std::any_of(all.begin(), all.end(), [&](const Candidate* base) {
        return !each->is_gguf() && !base->is_gguf() && is_variant_of(each->stem, base->stem);
      });
    });
    if (survey_.candidates().size() > 1) refuse_if_pipeline();
    pass_over_downloads(models);
    if (models.size() == 1) add_rival_adapters(models);
    Candidate& found = only(models);
    warn_of_other_model(found);
    return take(found);
  }

  Choice variant(const std::string& name) {
    if (Candidate* standard = standard_model("." + name)) return take(*standard);
    survey_.look_inside();
    Candidates found =
        those_of(survey_, [&](const Candidate& each) { return each.label == name || each.stem == name; });
    if (found.empty() && folder_.subfolders().contains(name.substr(0, name.find_last_not_of('/') + 1)))
      return {.subfolder = name};
    if (!found.empty()) return take(only(found));

    // F16 means a model, even if only mmproj-F16.gguf has the word.
    found = those_of(survey_, [&](const Candidate& each) {
      return each.is_companion ? is_companion_stem(name) && has_word(each.stem, name)
                               : has_word(each.stem, name, true);
    });
    if (!found.empty()) return take(only(found));
    std::vector<std::string> inner = subfolders_with_models(folder_);
    if (is_adapters_folder())
      found = those_of(survey_, [&](const Candidate& each) { return has_word(each.stem, name, true); });
    std::erase_if(inner, [&](const std::string& each) {
      return !has_word(each.substr(0, each.size() - 1), name, true);
    });
    if (inner.size() == 1) return {.subfolder = inner.front()};
    if (found.empty()) refuse_unknown_variant(name);
    return take(only(found));
  }

 private:
  const char* place() const { return folder_.path().c_str(); }

  // 0 if it can't be told.
  static uintmax_t size_at(const std::string& path) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    return error ? 0 : size;
  }
  bool dwarfs(const std::string& path, const Candidate& other) const {
    return size_at(path) / 2 > size_at(folder_.path_of(other.file));
  }

  // As PEFT or diffusers' training scripts leave one.
  bool is_adapters_folder() const {
    return folder_.shows("adapter_config.json") || folder_.shows("pytorch_lora_weights.safetensors");
  }

  Candidate& named_by_config() {
    const std::string& name = config_.weights;
    const Candidates found = those_of(survey_, [&](const Candidate& each) { return each.file == name; });
    if (!found.empty()) return *found.front();
    return add(name);  // It is missing, lies in a subfolder, or an index lists it.
  }

  // `suffix` is a dot and a variant, or empty.
  Candidate* standard_model(const std::string& suffix) {
    std::array stems{kTransformersStem, kDiffusersStem};
    if (config_.is_for_diffusers) std::reverse(stems.begin(), stems.end());
    Candidate* hollow = nullptr;
    for (const std::string_view base : stems) {
      const Candidates found = those_of(survey_, [stem = std::string(base) + suffix](const Candidate& each) {
        return each.stem == stem && !each.is_gguf() && !is_foreign_name(each.file);
      });
      if (found.empty()) continue;
      if (!found.front()->is_hollow) return &only(found);
      if (hollow == nullptr) hollow = found.front();
    }
    return hollow;
  }

  // People often download a model's small files and only one copy of its weights. Any other file beside the
  // index could be just a part of the model.
  Choice in_place_of(Candidate& hollow, Candidates models) {
    std::erase_if(models, [&](const Candidate* each) {
      const bool is_copy = each->stem == hollow.stem || each->stem == "consolidated" || each->is_gguf() ||
                           (is_variant_of(each->stem, hollow.stem) && names_a_precision(each->stem));
      return each->is_hollow || !is_copy;
    });
    if (models.empty() || !survey_.nameless_download().empty()) return take(hollow);
    Candidate& found = only(models);
    choice_.warnings.push_back(hollow_index_warning(folder_.path_of(hollow.file), quote(found.label)));
    return take(found);
  }

  // Small files finish first, so one that is there may be no model. It is taken if it is another
  // quantisation, or if the download is only a temporary file that isn't much larger.
  void pass_over_downloads(Candidates& models) {
    const Candidates all = models;
    set_aside(models, [](const Candidate* each) { return !each->download.empty(); });
    const Candidate& finished = *models.front();
    if (models.size() > 1 || !finished.download.empty()) return;
    for (const Candidate* each : all) {
      if (each == &finished) continue;
      const std::string path = folder_.path_of(each->download);
      const bool is_sibling =
          each->is_gguf() && finished.is_gguf() && differ_only_in_last_word(each->stem, finished.stem);
      if (!is_sibling && (folder_.shows(each->file) || dwarfs(path, finished)))
        refuse_unfinished(place(), path);
      warn_of_download(path);
    }
    if (const std::string& path = survey_.nameless_download(); !path.empty()) {
      if (!finished.is_gguf() && dwarfs(path, finished)) refuse_unfinished(place(), path);
      warn_of_download(path);
    }
  }

  // Trainers save heads and embeddings beside an adapter, under names of their own. Then it is open which of
  // them is wanted.
  void add_rival_adapters(Candidates& models) {
    const Candidate& model = *models.front();
    if (model.kind != Kind::Single || model.is_gguf() || !model.download.empty() ||
        is_standard_variant(model.stem)) {
      return;
    }
    for (Candidate& each : survey_.candidates()) {
      if (is_adapter_stem(each.stem) &&
          (folder_.shows("adapter_config.json") || dwarfs(folder_.path_of(each.file), model)))
        models.push_back(&each);
    }
  }

  void warn_of_download(const std::string& path) {
    choice_.warnings.push_back(
        fmt::format("'{}' shows an unfinished download, which was passed over.", path));
  }

  bool has_standard_foreign_model() const {
    constexpr std::array<std::string_view, 6> kStems{kTransformersStem, kDiffusersStem, "pytorch_model",
                                                     "tf_model",        "flax_model",   "consolidated"};
    const std::string stem = stem_of(survey_.foreign_model());
    return std::any_of(kStems.begin(), kStems.end(),
                       [&](std::string_view base) { return stem == base || is_variant_of(stem, base); });
  }

  void warn_of_other_model(const Candidate& found) {
    if (const auto components = pipeline_components(); !components.empty()) {
      choice_.warnings.push_back(
          fmt::format("'{}' is a diffusers pipeline, and {} was read, not its components ({}).", place(),
                      quote(found.label), quote_all(components)));
    } else if (has_standard_foreign_model() && is_pickle_name(survey_.foreign_model()) && !found.is_gguf() &&
               found.stem != stem_of(survey_.foreign_model())) {
      choice_.warnings.push_back(
          fmt::format("{} was read, though the model in '{}' seems to be the pickle {}.", quote(found.label),
                      place(), quote(survey_.foreign_model())));
    }
  }

  // Whether the weights that we can't read are what this companion goes with.
  bool goes_with_foreign_model(const Candidate& companion) const {
    return !survey_.foreign_model().empty() &&
           (has_standard_foreign_model() || dwarfs(folder_.path_of(survey_.foreign_model()), companion));
  }

  // An adapter's own folder holds nothing else, and then the adapter is what is wanted.
  Choice lone_companion() {
    Candidates companions = those_of(survey_, [](const Candidate&) { return true; });
    set_aside(companions, [](const Candidate* each) { return !is_adapter_stem(each->stem); });
    const bool is_expected = !companions.empty() && is_adapters_folder();
    if (const std::string& path = survey_.nameless_download(); !path.empty()) {
      if (!is_expected || folder_.shows("config.json")) refuse_unfinished(place(), path);
      warn_of_download(path);
    }
    refuse_if_pipeline();
    if (const auto inner = subfolders_with_models(folder_); !inner.empty() && !is_expected)
      refuse_subfolders(inner);
    if (companions.empty()) {
      // Opening it gives an error that names its format.
      if (!survey_.foreign_model().empty()) return take(add(survey_.foreign_model()));
      for (const std::string& name : folder_.files()) {
        if (is_foreign_name(name) && has_word(name, "adapter") && !name.starts_with('.'))
          return take(add(name));
      }
      refuse(ErrorCode::NotFound,
             "the folder '{}' holds no safetensors or GGUF file: name the folder that does, or finish the "
             "download",
             place());
    }
    if (goes_with_foreign_model(*companions.front())) {
      refuse(ErrorCode::InvalidFormat,
             "the model in the folder '{}' is {}, {}, and {} only goes with it: convert the model to "
             "safetensors, or name the other as the variant to load it alone",
             place(), quote(survey_.foreign_model()),
             is_pickle_name(survey_.foreign_model()) ? "a PyTorch pickle" : "in a format that can't be read",
             quote(companions.front()->label));
    }
    return take(only(companions));
  }

  Candidate& add(const std::string& name) {
    return survey_.candidates().emplace_back(Candidate::named(name));
  }

  Candidate& only(const Candidates& candidates) const {
    if (candidates.size() == 1) return *candidates.front();
    for (Candidate* each : candidates) {  // Nothing says which of the others are a broken index's own shards.
      if (each->kind == Kind::Indexed && !each->index) return *each;
    }
    const auto may_be_shards = [](const Candidate* a, const Candidate* b) {
      return a->kind == Kind::Single && !a->is_gguf() && differ_only_in_numbers(a->file, b->file);
    };
    if (std::adjacent_find(candidates.begin(), candidates.end(), may_be_shards) != candidates.end()) {
      refuse(ErrorCode::InvalidArgument,
             "the folder '{}' holds {} files of weights and no index of them ({}): if they are shards, get "
             "their index; only if each is a whole model, name one as the variant",
             place(), candidates.size(), quote_all(labels_of(candidates)));
    }
    refuse(ErrorCode::InvalidArgument,
           "the folder '{}' holds {} models ({}): name one of them as the variant", place(),
           candidates.size(), quote_all(labels_of(candidates)));
  }

  std::vector<std::string> pipeline_components() const {
    return is_pipeline(folder_) ? subfolders_with_models(folder_) : std::vector<std::string>();
  }

  void refuse_if_pipeline() const {
    if (const auto components = pipeline_components(); !components.empty()) refuse_subfolders(components);
  }

  [[noreturn]] void refuse_subfolders(const std::vector<std::string>& inner) const {
    refuse(ErrorCode::InvalidArgument, "the folder '{}' {} ({}): name one of them", place(),
           is_pipeline(folder_) ? "is a diffusers pipeline, with a model for each of its components"
                                : "holds models only in subfolders",
           quote_all(inner));
  }

  [[noreturn]] void refuse_unknown_variant(const std::string& name) {
    std::vector<std::string> all =
        labels_of(those_of(survey_, [](const Candidate& each) { return !each.is_hollow; }));
    refuse_if_pipeline();
    const std::vector<std::string> inner = subfolders_with_models(folder_);
    all.insert(all.end(), inner.begin(), inner.end());
    refuse(ErrorCode::NotFound, "the folder '{}' has no variant {}: {}", place(), quote(name),
           all.empty() ? "it holds no safetensors or GGUF model" : "it holds " + quote_all(all));
  }

  // Only leftovers of the same model look wrong. Variants, copies and companions are usual.
  Choice take(Candidate& model) {
    std::vector<std::string> leftovers;
    for (const Candidate& other : survey_.candidates()) {
      if (&other == &model || !other.download.empty()) continue;
      if (are_saves_of_one_model(other, model) && other.is_hollow) {
        choice_.warnings.push_back(hollow_index_warning(folder_.path_of(other.file), quote(model.label)));
      } else if (are_saves_of_one_model(other, model) ||
                 (model.index && !model.is_hollow &&
                  differ_only_in_numbers(other.file, model.index->begin()->first) &&
                  !is_variant_of(other.stem, kTransformersStem))) {
        leftovers.push_back(other.label);
      }
    }
    if (!leftovers.empty()) {
      choice_.warnings.push_back(
          fmt::format("'{}' was read, and not {}, which may be left from another save.",
                      folder_.path_of(model.label), quote_all(leftovers)));
    }
    choice_.model = &model;
    return std::move(choice_);
  }

  Survey& survey_;
  const Folder& folder_;
  Config config_;
  Choice choice_;
};

}  // namespace

Choice choose_model(Survey& survey) { return Chooser(survey).model(); }

Choice choose_variant(Survey& survey, const std::string& variant) { return Chooser(survey).variant(variant); }

Candidate* successor_of(Survey& survey, const Candidate& hollow_index) {
  const Candidates found = those_of(survey, [&](const Candidate& each) {
    return are_saves_of_one_model(each, hollow_index) && !each.is_hollow;
  });
  return found.size() == 1 ? found.front() : nullptr;
}

std::string hollow_index_warning(const std::string& index_path, const std::string& instead) {
  return fmt::format("None of the shards that '{}' lists exists, so it was passed over for {}.", index_path,
                     instead);
}

}  // namespace weightlift::detail::checkpoint
