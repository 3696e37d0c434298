#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <weightlift/sink.h>

namespace weightlift::machine {

// An allocation on the machine's first device of some kind, and a sink for it. Each call throws a
// detail::Failure if it fails.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  virtual std::string device_name() const = 0;
  virtual Sink& sink() = 0;

  // Each is one blocking copy.
  virtual void write(std::span<const std::byte> bytes) = 0;
  virtual void read(uint64_t offset, std::span<std::byte> into) = 0;

  // Makes host memory as fast to copy from as the device allows, while the result lives.
  virtual std::shared_ptr<void> pin(std::span<std::byte> /*memory*/) { return nullptr; }
};

// A GPU if there is one, and otherwise any device.
std::unique_ptr<DeviceMemory> allocate_opencl(uint64_t size);
std::unique_ptr<DeviceMemory> allocate_cuda(uint64_t size);

}  // namespace weightlift::machine
