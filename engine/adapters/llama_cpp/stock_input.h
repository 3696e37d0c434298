#pragma once

#include <llama.h>

#include <optional>
#include <string>
#include <vector>

#include <weightlift/file.h>

namespace weightlift::adapters {

// One of a model's files, in a form that llama.cpp's loader takes.
struct StockInput {
  std::string path;  // If it is empty, `descriptor` is read, which only a model of one file allows.
  int descriptor = -1;

  bool is_on_fuse() const;

  // Empty if llama.cpp can't reach all of `file` and nothing else. Only a path that the caller has just given
  // may be trusted: an older one may lead to another file by now.
  static std::optional<StockInput> of(const File& file, bool is_only_part, bool trusts_path);
  static std::optional<StockInput> of_descriptor(int fd, bool is_only_part);
};

// Null if llama.cpp fails. May throw a Failure.
llama_model* run_stock_loader(const std::vector<StockInput>& inputs, const llama_model_params& params);

}  // namespace weightlift::adapters
