#include "stock_input.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdio>
#include <memory>

#include "common/descriptor_uri.h"
#include "common/failure.h"

namespace weightlift::adapters {
namespace {

// On FUSE this may empty the file's cache, as llama.cpp's own open() would.
bool can_open(const std::string& path) {
  return static_cast<bool>(UniqueFd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)));
}

// A stream on a copy of a descriptor shares its position, so that is put back.
llama_model* load_from_descriptor(int fd, const llama_model_params& params) {
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  const off_t position = lseek(fd, 0, SEEK_CUR);
  std::unique_ptr<FILE, decltype([](FILE* file) { std::fclose(file); })> stream(
      copy ? fdopen(copy.get(), "rb") : nullptr);
  if (!stream) throw std::system_error(errno, std::generic_category(), "can't make a stream for llama.cpp");
  copy.release();
  llama_model* model = std::fseek(stream.get(), 0, SEEK_SET) == 0
                           ? llama_model_load_from_file_ptr(stream.get(), params)
                           : nullptr;
  stream.reset();
  lseek(fd, position, SEEK_SET);
  return model;
}

}  // namespace

bool StockInput::is_on_fuse() const {
  struct statfs status{};
  return (path.empty() ? fstatfs(descriptor, &status) : statfs(path.c_str(), &status)) == 0 &&
         status.f_type == FUSE_SUPER_MAGIC;
}

std::optional<StockInput> StockInput::of(const File& file, bool is_only_part, bool trusts_path) {
  const int fd = detail::number_in_descriptor_uri(file.name()).value_or(-1);
  if (fd < 0 && !trusts_path) return std::nullopt;
  struct stat status{};
  if ((fd >= 0 ? fstat(fd, &status) : stat(file.name(), &status)) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode) || static_cast<uint64_t>(status.st_size) != file.size()) return std::nullopt;
  if (fd >= 0) return of_descriptor(fd, is_only_part);
  return can_open(file.name()) ? std::optional(StockInput{file.name()}) : std::nullopt;
}

std::optional<StockInput> StockInput::of_descriptor(int fd, bool is_only_part) {
  std::string path = "/proc/self/fd/" + std::to_string(fd);
  if (can_open(path)) return StockInput{std::move(path)};
  // llama.cpp's reads of the header aren't aligned.
  const bool is_direct = (static_cast<unsigned>(fcntl(fd, F_GETFL)) & O_DIRECT) != 0;
  return is_only_part && !is_direct ? std::optional(StockInput{"", fd}) : std::nullopt;
}

llama_model* run_stock_loader(const std::vector<StockInput>& inputs, const llama_model_params& params) {
  if (inputs.front().path.empty()) return load_from_descriptor(inputs.front().descriptor, params);
  std::vector<const char*> paths;
  paths.reserve(inputs.size());
  for (const StockInput& input : inputs) paths.push_back(input.path.c_str());
  return llama_model_load_from_splits(paths.data(), paths.size(), params);
}

}  // namespace weightlift::adapters
