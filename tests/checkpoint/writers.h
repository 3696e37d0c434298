#pragma once

// Small checkpoints for the library's tests. Damaged ones are made in command/, and reference/ has real ones.

#include <string>
#include <vector>

#include <weightlift/checkpoint.h>

#include "support/fixtures.h"

namespace weightlift::testing {

struct Written {
  std::string name;
  std::string dtype;  // For GGUF, its number.
  std::vector<uint64_t> shape;
  size_t bytes;
};

// A checkpoint's file, whose tensors hold random bytes.
class Model {
 public:
  // The data starts `misalignment` bytes after a multiple of 64.
  static Model safetensors(const std::vector<Written>& tensors, size_t misalignment = 0, unsigned seed = 0);
  static Model gguf(const std::vector<Written>& tensors);

  Checkpoint open() const { return must(Checkpoint::open(file.path())); }

  std::vector<Bytes> data;  // Of each tensor.
  std::string content;
  ScratchFile file;

 private:
  Model(std::vector<Bytes> tensors, std::string bytes)
      : data(std::move(tensors)), content(std::move(bytes)), file(std::as_bytes(std::span(content))) {}
};

}  // namespace weightlift::testing
