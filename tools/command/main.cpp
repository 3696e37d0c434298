// Turns the command line into a command's arguments, and its result into an exit status.

#include <cerrno>
#include <cstdio>
#include <exception>
#include <map>
#include <string>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <weightlift/version.h>

#include "commands.h"
#include "interrupt.h"
#include "size.h"
#include "text.h"

namespace weightlift::command {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

constexpr const char* kSourceHelp = "A path, or fd:///N for the open descriptor N";

int complain(std::string_view message, int status) {
  std::fputs(fmt::format("weightlift: {}\n", printable(message)).c_str(), stderr);
  return status;
}

template <typename Target>
void add_size(CLI::App& app, const std::string& flag, Target& target, const std::string& help) {
  const auto parse = [flag, &target](const std::string& text) {
    const Result<uint64_t> size = parse_size(text);
    if (!size) throw CLI::ValidationError(flag, size.error().message());
    target = *size;
  };
  app.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

template <typename Choice>
void add_choice(CLI::App& app, const std::string& flag, Choice& target,
                const std::map<std::string, Choice>& choices, const std::string& help) {
  const auto choose = [choices, &target](const std::string& name) { target = choices.at(name); };
  app.add_option_function<std::string>(flag, choose, help)->type_name("NAME")->check(CLI::IsMember(choices));
}

CLI::App* add_load(CLI::App& app, LoadArguments& arguments) {
  CLI::App* load = app.add_subcommand("load", "Load a file into memory, and say how fast and by which route");
  load->add_option("SOURCE", arguments.source, kSourceHelp)->required();
  add_size(*load, "--offset", arguments.offset, "Start here in the file (default: 0)");
  add_size(*load, "--length", arguments.length, "Load this many bytes (default: to the end)");
  add_choice(*load, "--queue", arguments.queue,
             {{"auto", Queue::Auto}, {"uring", Queue::Uring}, {"pool", Queue::Pool}},
             "io_uring or the pread pool (default: auto, which falls back)");
  add_choice(*load, "--cache", arguments.cache,
             {{"auto", Cache::Auto}, {"direct", Cache::Direct}, {"buffered", Cache::Buffered}},
             "O_DIRECT or the page cache (default: auto, which falls back)");
  load->add_option("--output", arguments.output,
                   "Write the loaded bytes here; with -, to stdout, and the summary to stderr")
      ->type_name("FILE");
  load->add_flag("--json", arguments.json, "Print the summary as JSON");
  load->footer(R"(Sizes: 4096, 0x1000, 4k, 4KiB and 1.5G count in 1024s; 4kB and 4MB in 1000s.

Examples:
  weightlift load model.safetensors
  weightlift load model.safetensors --queue pool --cache direct --json
  weightlift load app.apk --offset 0x2004 --length 512M --output - | sha256sum
  exec {FD}<model.safetensors; weightlift load fd:///$FD)");
  return load;
}

void add_probe(CLI::App& app, ProbeArguments& arguments) {
  CLI::App* probe =
      app.add_subcommand("probe", "Say what works here for a file, and how to mend what doesn't");
  probe->add_option("SOURCE", arguments.source, kSourceHelp)->required();
  probe->add_flag("--json", arguments.json, "Print the findings as JSON");
  probe->footer(R"(Examples:
  weightlift probe model.safetensors
  weightlift probe fd:///3 --json 3<model.safetensors)");
}

int run(int argc, char** argv) {
  CLI::App app("Loads model weights into memory at the drive's full speed.", "weightlift");
  app.set_version_flag("--version", fmt::format("weightlift {}", version()));
  app.require_subcommand(0, 1);
  LoadArguments load_arguments;
  ProbeArguments probe_arguments;
  const CLI::App* load = add_load(app, load_arguments);
  add_probe(app, probe_arguments);
  app.footer(R"(Examples:
  weightlift load model.safetensors
  weightlift probe model.safetensors
  weightlift load --help

Exit status: 0 done, 1 failed, 2 wrong usage.)");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    return complain(fmt::format("{}; see 'weightlift {}--help'", error.what(),
                                chosen.empty() ? "" : chosen.front()->get_name() + " "),
                    kWrongUsage);
  }
  if (app.get_subcommands().empty()) return complain("name a command; see 'weightlift --help'", kWrongUsage);

  catch_interrupts();
  const Result<void> outcome = load->parsed() ? run_load(load_arguments) : run_probe(probe_arguments);
  if (interrupted()) {
    if (!outcome) complain("cancelled", kFailed);
    end_by_interrupt();
  }
  if (!outcome) return complain(outcome.error().message(), kFailed);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return complain(fmt::format("can't write to stdout ({}): check where it leads", errno_text(errno)),
                    kFailed);
  }
  return 0;
}

}  // namespace
}  // namespace weightlift::command

int main(int argc, char** argv) {
  try {
    return weightlift::command::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weightlift: %s\n", error.what());
    return weightlift::command::kFailed;
  }
}
