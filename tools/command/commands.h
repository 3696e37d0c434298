#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <weightlift/options.h>
#include <weightlift/result.h>

namespace weightlift::command {

enum class Into { Host, Memfd, DmaBuf, Udmabuf, OpenCl, Cuda };

struct LoadArguments {
  std::string source;
  std::string variant;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
  Queue queue = Queue::Auto;
  std::optional<Cache> cache;
  uint32_t depth = 0;
  std::optional<uint64_t> chunk;
  Into into = Into::Host;
  std::optional<std::string> profile;
  std::optional<std::string> output;
  std::optional<std::string> trace;
  std::vector<std::string> tensors;
  std::optional<std::string> sha256;
  bool json = false;
};
Result<void> run_load(const LoadArguments& arguments);

struct InspectArguments {
  std::string source;
  std::string variant;
  bool json = false;
};
Result<void> run_inspect(const InspectArguments& arguments);

struct ProbeArguments {
  std::string source;
  bool json = false;
};
Result<void> run_probe(const ProbeArguments& arguments);

struct BenchArguments {
  std::string target;
  std::optional<uint64_t> length;
  std::optional<size_t> rounds;
  std::optional<std::string> plot;
  std::optional<std::string> save_profile;
  bool json = false;
};
Result<void> run_bench(const BenchArguments& arguments);

}  // namespace weightlift::command
