#pragma once

#include <memory>
#include <string>

#include <weightlift/buffer.h>
#include <weightlift/read.h>

#include "commands.h"
#include "devices/device_memory.h"
#include "output.h"

namespace weightlift::command {

// The memory that `load --into` names, with room for one file.
class Target {
 public:
  static Result<Target> allocate(Into into, const File& file);

  Destination destination();
  // For the summary, such as " into a memfd". Empty for host memory.
  const std::string& description() const { return description_; }

  // Writes what has arrived in it.
  Result<void> write_to(Output& output);

 private:
  Result<void> append_from_device(Output& output);
  Result<void> append_from_buffer(Output& output);

  Buffer buffer_;
  std::unique_ptr<bench::DeviceMemory> device_;
  Extent extent_;
  bool is_dma_buf_ = false;
  std::string description_;
};

}  // namespace weightlift::command
