#include <sys/prctl.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <weightlift/engine.h>

#include "commands.h"
#include "size.h"
#include "source.h"
#include "text.h"

namespace weightlift::command {
namespace {

struct Check {
  const char* name;
  const char* title;
  bool works;
  std::string detail;
};

// Really reads the start of the file: some filesystems and sandboxes refuse only then.
Result<void> try_load(const File& file, Queue queue, Cache cache) {
  Result<Engine> engine = Engine::create({.queue = queue});
  if (!engine) return engine.error();
  const Result<File> start = file.slice(0, std::min<uint64_t>(file.size(), 16 * file.alignment()));
  if (!start) return start.error();
  const Result<Loaded> loaded = engine->load(*start, {.cache = cache});
  if (!loaded) return loaded.error();
  return {};
}

Check check(const char* name, const char* title, const Result<void>& outcome,
            const std::string& if_it_works) {
  return {name, title, outcome.ok(), outcome ? if_it_works : printable(outcome.error().message())};
}

Result<void> try_direct(const File& file) {
  Result<void> outcome = try_load(file, Queue::Auto, Cache::Direct);
  if (!outcome || file.size() >= file.alignment()) return outcome;
  return Error(ErrorCode::Unsupported, "the file holds no whole block to try it on: probe a larger one");
}

Result<void> try_huge_pages() {
  constexpr const char* kSetting = "/sys/kernel/mm/transparent_hugepage/enabled";
  const auto no = [](const std::string& why) { return Error(ErrorCode::Unsupported, why); };
  std::string modes;
  if (!std::getline(std::ifstream(kSetting), modes)) {
    return no(fmt::format("can't read {}: the kernel has none, or a sandbox hides the setting", kSetting));
  }
  if (modes.find("[never]") != std::string::npos) {
    return no(fmt::format("they are off, which slows loads: write 'madvise' to {}", kSetting));
  }
  if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1) {
    return no("a parent process turned them off, which slows loads: start without PR_SET_THP_DISABLE");
  }
  return {};
}

std::string as_json(const File& file, const std::vector<Check>& checks) {
  nlohmann::ordered_json json{
      {"source", printable(file.name())}, {"bytes", file.size()}, {"alignment", file.alignment()}};
  for (const Check& found : checks)
    json["checks"][found.name] = {{"works", found.works}, {"detail", found.detail}};
  return json.dump(2) + "\n";
}

std::string as_text(const File& file, const std::vector<Check>& checks) {
  std::string text = fmt::format("{}: {}\n", printable(file.name()), format_size(file.size()));
  for (const Check& found : checks) {
    text += fmt::format("  {:<12}{:<5}{}\n", found.title, found.works ? "yes" : "no", found.detail);
  }
  return text;
}

}  // namespace

Result<void> run_probe(const ProbeArguments& arguments) {
  const Result<Source> source = open_source(arguments.source, Cache::Auto);
  if (!source) return source.error();
  const File& file = source->file;

  // Direct comes first: an automatic load that falls back would hide the reason.
  const std::vector<Check> checks{
      check("direct", "direct I/O", try_direct(file), fmt::format("in blocks of {} bytes", file.alignment())),
      check("uring", "io_uring", try_load(file, Queue::Uring, Cache::Auto), "the default queue"),
      check("pool", "pread pool", try_load(file, Queue::Pool, Cache::Auto),
            "the queue where io_uring is refused"),
      check("huge_pages", "huge pages", try_huge_pages(), "for buffers of 2 MiB or more"),
  };
  std::fputs((arguments.json ? as_json(file, checks) : as_text(file, checks)).c_str(), stdout);
  return try_load(file, Queue::Auto, Cache::Auto);
}

}  // namespace weightlift::command
