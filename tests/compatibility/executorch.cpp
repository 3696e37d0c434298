// A program that uses every name of the ExecuTorch loader. Never edit it, but to add.

#include <executorch/runtime/platform/runtime.h>
#include <fcntl.h>
#include <unistd.h>

#include <weightlift/executorch.h>

#include "expect.h"

using weightlift::ExecuTorchLoader;

int main() {
  executorch::runtime::runtime_init();
  const char* path = "compatibility-executorch.bin";
  write_file(path, "0123456789");
  int errors = 0;
  weightlift::ExecuTorchOptions options;
  options.on_error = [&](const weightlift::Error&) { ++errors; };
  options.read_ahead_bytes = 0;
  options.adopt.reopen = false;
  options.engine.threads = 1;
  options.cache = weightlift::Cache::Buffered;

  auto made = ExecuTorchLoader::from(path, 64, options);
  const ExecuTorchLoader loader = std::move(made.get());
  const ExecuTorchLoader::SegmentInfo segment(ExecuTorchLoader::SegmentInfo::Type::Constant);
  std::string own(3, '-');
  EXPECT(loader.load_into(1, 3, segment, own.data()) == executorch::runtime::Error::Ok && own == "123");
  EXPECT(text(loader.load(8, 2, segment)->data(), 2) == "89" && loader.size().get() == 10);
  EXPECT(loader.report()->bytes == 5 && !loader.load(9, 2, segment).ok() && errors == 1);

  const weightlift::File file = value(weightlift::File::open(path));
  EXPECT(ExecuTorchLoader::from(path).ok() && ExecuTorchLoader::from(file).ok());
  EXPECT(ExecuTorchLoader::from(file, 16, options).ok());

  weightlift::ExecuTorchOptions shared;
  shared.mapped = true;
  shared.shared_engine = std::make_shared<weightlift::Engine>(value(weightlift::Engine::create()));
  const auto uri = [&] { return "fd:///" + std::to_string(open(path, O_RDONLY | O_CLOEXEC)); };
  const auto mapped = ExecuTorchLoader::fromFileDescriptorUri(uri().c_str(), 1, shared);
  EXPECT(text(mapped->load(8, 2, segment)->data(), 2) == "89" && mapped->report()->bytes_mapped == 2);
  EXPECT(ExecuTorchLoader::fromFileDescriptorUri(uri().c_str()).ok());
  return unlink(path);
}
