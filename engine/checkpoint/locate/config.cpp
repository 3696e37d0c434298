#include "checkpoint/locate/config.h"

#include "checkpoint/formats/json.h"
#include "checkpoint/locate/index.h"
#include "checkpoint/locate/text_file.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Python writes NaN and Infinity, which simdjson's lazy parser never looks at unless it is asked for them.
std::string named_weights(const std::string& text, const std::string& path) {
  const simdjson::padded_string padded(text);
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document;
  std::string_view name;
  simdjson::error_code error = parser.iterate(padded).get(document);
  simdjson::ondemand::object root;
  if (error == simdjson::SUCCESS) error = document.get_object().get(root);
  if (error == simdjson::SUCCESS) {
    error = root["transformers_weights"].get(name);
    if (error == simdjson::SUCCESS) return path_within_folder(name, path);
    if (error == simdjson::NO_SUCH_FIELD || error == simdjson::INCORRECT_TYPE) return {};
  }
  scan_object({text, path, "its text"},
              [](std::span<const std::string_view>, uint64_t) {});  // Names the place.
  return {};
}

}  // namespace

Config Config::of(const Folder& folder) {
  if (!folder.shows("config.json")) return {};
  const std::string path = folder.path_of("config.json");
  const Result<std::string> text = result_of([&] {
    Prefix file(or_throw(File::open_among_many(path)));
    std::string converted;
    return std::string(file.file_size() <= kMostJsonBytes ? text_of(file, converted) : "");
  });
  if (!text && text.error().code() == ErrorCode::OutOfResources) throw Failure(text.error());
  const auto has = [&](std::string_view key) { return text && text->find(key) != std::string::npos; };
  return {has("\"transformers_weights\"") ? named_weights(*text, path) : "", has("\"_diffusers_version\"")};
}

}  // namespace weightlift::detail::checkpoint
