#include "modes/fio.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace weightlift::bench {
namespace {

// fio gives ':' and '\' in a file name a meaning, so it gets the file as its standard input.
std::optional<double> run_fio(const Subject& subject, const char* engine, uint32_t depth,
                              const std::vector<std::string>& pattern) {
  std::vector<std::string> words{"fio",
                                 "--name=limit",
                                 "--filename=/dev/stdin",
                                 "--readonly",
                                 "--direct=1",
                                 "--iomem_align=2m",
                                 "--invalidate=0",
                                 "--allow_file_create=0",
                                 "--output-format=json",
                                 fmt::format("--size={}", subject.size()),
                                 fmt::format("--ioengine={}", engine),
                                 fmt::format("--iodepth={}", depth)};
  words.insert(words.end(), pattern.begin(), pattern.end());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  std::string huge_pages = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1";
  std::vector<char*> environment{huge_pages.data(), nullptr};

  const UniqueFd output(memfd_create("fio", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, subject.path().c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "fio", &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  int status = -1;
  if (error != 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || status != 0)
    return std::nullopt;

  const auto report =
      nlohmann::json::parse(std::ifstream(fmt::format("/proc/self/fd/{}", output.get())), nullptr, false);
  if (!report.is_object()) return std::nullopt;
  const double speed = report.value(nlohmann::json::json_pointer("/jobs/0/read/bw_bytes"), 0.0);
  return speed > 0 ? std::optional(speed) : std::nullopt;
}

std::optional<double> run_fio(const Subject& subject, uint32_t depth,
                              const std::vector<std::string>& pattern) {
  const std::optional<double> speed = run_fio(subject, "io_uring", depth, pattern);
  return speed ? speed : run_fio(subject, "libaio", depth, pattern);
}

}  // namespace

std::optional<double> fio_speed(const Subject& subject, uint32_t depth) {
  return run_fio(subject, depth, {"--rw=read", "--bs=1m"});
}

std::optional<double> fio_random_seconds(const Subject& subject, uint32_t depth, uint64_t reads,
                                         uint64_t bytes) {
  const std::optional<double> speed =
      run_fio(subject, depth,
              {"--rw=randread", fmt::format("--bs={}", bytes), fmt::format("--io_size={}", reads * bytes),
               fmt::format("--iodepth_batch_submit={}", depth),
               fmt::format("--iodepth_batch_complete_max={}", depth)});
  return speed ? std::optional(static_cast<double>(reads * bytes) / *speed) : std::nullopt;
}

}  // namespace weightlift::bench
