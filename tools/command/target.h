#pragma once

#include <memory>
#include <string>
#include <vector>

#include <weightlift/buffer.h>
#include <weightlift/read.h>

#include "commands.h"
#include "machine/device_memory.h"
#include "output.h"

namespace weightlift::command {

// The memory that `load --into` names.
class Target {
 public:
  static Result<Target> allocate(Into into, uint64_t size, uint64_t alignment);

  Destination at(uint64_t offset);
  // For the summary, such as " into a memfd". Empty for host memory.
  const std::string& description() const { return description_; }

  // Writes these parts of it, one after another.
  Result<void> write_to(Output& output, const std::vector<Extent>& parts);

 private:
  Result<void> append_from_device(Output& output, const std::vector<Extent>& parts);
  Result<void> append_from_buffer(Output& output, const std::vector<Extent>& parts);

  Buffer buffer_;
  std::unique_ptr<machine::DeviceMemory> device_;
  bool is_dma_buf_ = false;
  std::string description_;
};

}  // namespace weightlift::command
