#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <weightlift/options.h>
#include <weightlift/result.h>

namespace weightlift::command {

struct LoadArguments {
  std::string source;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
  Queue queue = Queue::Auto;
  Cache cache = Cache::Auto;
  std::optional<std::string> output;
  bool json = false;
};
Result<void> run_load(const LoadArguments& arguments);

struct ProbeArguments {
  std::string source;
  bool json = false;
};
Result<void> run_probe(const ProbeArguments& arguments);

}  // namespace weightlift::command
