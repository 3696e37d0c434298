// Runs an ExecuTorch model's `forward` on inputs that are all 1, and prints its outputs. Given fd:///N, it
// first takes away its own right to open files.

#include <executorch/extension/data_loader/file_data_loader.h>
#include <executorch/extension/data_loader/mmap_data_loader.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/platform/runtime.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <functional>
#include <map>
#include <vector>

#include <weightlift/executorch.h>

#include "or_exit.h"

namespace {

namespace extension = executorch::extension;
namespace runtime = executorch::runtime;

constexpr const char* kUsage =
    "Usage: executorch_runner --model_path PATH|fd:///N [--data_path PATH|fd:///N] "
    "[--loader weightlift|weightlift-mapped|file|mmap|mmap-lock]";

void check(runtime::Error error, const char* action) {
  if (error == runtime::Error::Ok) return;
  exit_with(std::string("can't ") + action + ": ExecuTorch's error " + runtime::to_string(error));
}

template <typename T>
T take(runtime::Result<T> result, const char* action) {
  check(result.error(), action);
  return std::move(result.get());
}

void forbid_opening_files() {
  landlock_ruleset_attr handled{};
  handled.handled_access_fs =
      LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
  const weightlift::UniqueFd rules(
      static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)));
  if (rules && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
    syscall(SYS_landlock_restrict_self, rules.get(), 0);
  const weightlift::UniqueFd root(open("/", O_RDONLY | O_CLOEXEC));
  std::fputs(root ? "Not sandboxed: this kernel has no Landlock.\n" : "Sandboxed: no file can be opened.\n",
             stderr);
}

template <typename Loader>
std::unique_ptr<Loader> on_heap(runtime::Result<Loader> loader) {
  return std::make_unique<Loader>(take(std::move(loader), "open the model"));
}

// The program's loader and the data's share one engine.
weightlift::ExecuTorchOptions our_options(bool mapped) {
  weightlift::ExecuTorchOptions options;
  options.mapped = mapped;
  options.shared_engine = std::make_shared<weightlift::Engine>(or_exit(weightlift::Engine::create()));
  options.on_error = [](const weightlift::Error& error) {
    std::fprintf(stderr, "%s\n", printable(error.message()).c_str());
  };
  options.adopt.may_set_direct = true;  // The shell that passed the descriptor won't read it meanwhile.
  return options;
}

// ExecuTorch's own, for comparison.
std::unique_ptr<runtime::DataLoader> stock_loader(std::string_view name, const char* path) {
  using Mmap = extension::MmapDataLoader;
  if (name == "file") return on_heap(extension::FileDataLoader::from(path));
  if (name == "mmap") return on_heap(Mmap::from(path, Mmap::MlockConfig::NoMlock));
  if (name == "mmap-lock") return on_heap(Mmap::from(path, Mmap::MlockConfig::UseMlock));
  exit_with(kUsage, 2);
}

// Keep the tensors until the method has run. Other inputs keep the values that they were exported with.
std::vector<extension::TensorPtr> set_inputs_to_one(extension::Module& module) {
  const runtime::MethodMeta method = take(module.method_meta("forward"), "describe the model");
  std::vector<extension::TensorPtr> inputs;
  for (size_t i = 0; i < method.num_inputs(); ++i) {
    if (take(method.input_tag(i), "describe an input") != runtime::Tag::Tensor) continue;
    const runtime::TensorInfo input = take(method.input_tensor_meta(i), "describe an input");
    inputs.push_back(extension::ones({input.sizes().begin(), input.sizes().end()}, input.scalar_type()));
    check(module.set_input(*inputs.back(), i), "set an input");
  }
  return inputs;
}

void print_output(size_t index, const runtime::EValue& output) {
  std::printf("output %zu:", index);
  if (output.isTensor()) {
    const executorch::aten::Tensor& tensor = output.toTensor();
    const auto count = static_cast<size_t>(tensor.numel());
    for (size_t i = 0;
         tensor.scalar_type() == executorch::aten::ScalarType::Float && i < std::min<size_t>(count, 8); ++i)
      std::printf(" %.9g", static_cast<double>(tensor.const_data_ptr<float>()[i]));
    std::printf(" (%zu values, hash %zx)", count,
                std::hash<std::string_view>()({tensor.const_data_ptr<char>(), tensor.nbytes()}));
  }
  std::puts(output.isTensor() ? "" : " not a tensor");
}

void print_report(const weightlift::Report& report) {
  std::fprintf(stderr,
               "bytes in place: %" PRIu64 "\nbytes staged: %" PRIu64 "\nbytes buffered: %" PRIu64
               "\nbytes mapped: %" PRIu64 "\nbytes read: %" PRIu64 "\n",
               report.bytes_in_place, report.bytes_staged, report.bytes_buffered, report.bytes_mapped,
               report.bytes_read);
  for (const std::string& fallback : report.fallbacks)
    std::fprintf(stderr, "%s\n", printable(fallback).c_str());
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::string> flags{
      {"--model_path", ""}, {"--data_path", ""}, {"--loader", "weightlift"}};
  for (int i = 1; i < argc; i += 2) {
    if (i + 1 == argc || flags.count(argv[i]) == 0) exit_with(kUsage, 2);
    flags[argv[i]] = argv[i + 1];
  }
  const std::string& loader_name = flags["--loader"];
  if (flags["--model_path"].empty()) exit_with(kUsage, 2);
  runtime::runtime_init();
  if (flags["--model_path"].substr(0, 4) == "fd:/") forbid_opening_files();

  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const bool is_ours = loader_name == "weightlift" || loader_name == "weightlift-mapped";
  const auto options =
      is_ours ? our_options(loader_name == "weightlift-mapped") : weightlift::ExecuTorchOptions();
  std::vector<const weightlift::ExecuTorchLoader*> reporters;
  const auto open_loader = [&](const std::string& source) -> std::unique_ptr<runtime::DataLoader> {
    if (source.empty()) return nullptr;
    if (!is_ours) return stock_loader(loader_name, source.c_str());
    auto loader =
        on_heap(weightlift::ExecuTorchLoader::from(source.c_str(), alignof(std::max_align_t), options));
    reporters.push_back(loader.get());
    return loader;
  };
  std::unique_ptr<runtime::DataLoader> program = open_loader(flags["--model_path"]);
  extension::Module module(std::move(program), nullptr, nullptr, nullptr, open_loader(flags["--data_path"]));
  check(module.load(), "load the model");
  const double read = seconds();
  check(module.load_forward(), "load its method");
  const double loaded = seconds();

  const std::vector<extension::TensorPtr> inputs = set_inputs_to_one(module);
  const std::vector<runtime::EValue> outputs = take(module.forward(), "run the model");
  std::fprintf(stderr,
               "seconds to the program: %f\nseconds to the method: %f\nseconds to the first output: %f\n",
               read, loaded, seconds());
  for (size_t i = 0; i < outputs.size(); ++i) print_output(i, outputs[i]);

  for (const weightlift::ExecuTorchLoader* reporter : reporters) print_report(or_exit(reporter->report()));
  return 0;
}
