#include "target.h"

#include <linux/dma-buf.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <vector>

#include <fmt/format.h>

#include "text.h"

namespace weightlift::command {
namespace {

Result<void> sync_for_reading(int dma_buf, uint64_t edge) {
  dma_buf_sync request{.flags = edge | DMA_BUF_SYNC_READ};
  while (ioctl(dma_buf, DMA_BUF_IOCTL_SYNC, &request) != 0) {
    const int error = errno;
    if (error == EINTR || error == EAGAIN) continue;
    return Error(ErrorCode::Io,
                 fmt::format("can't read the dma-buf back ({}): check its driver", errno_text(error)), error);
  }
  return {};
}

}  // namespace

Result<Target> Target::allocate(Into into, const File& file) {
  Target target;
  target.extent_ = {0, file.size()};
  if (into == Into::OpenCl || into == Into::Cuda) {
    try {
      target.device_ = (into == Into::Cuda ? bench::allocate_cuda : bench::allocate_opencl)(file.size());
    } catch (const std::runtime_error& error) {
      return Error(ErrorCode::Unsupported, error.what());
    }
    target.description_ = " into " + printable(target.device_->device_name());
    return target;
  }

  if (into != Into::Host) {
    const Result<Extent> lined_up = Layout().append(file.size(), 1, file, 0);
    if (!lined_up) return lined_up.error();
    target.extent_ = *lined_up;
    target.is_dma_buf_ = into != Into::Memfd;
    target.description_ = into == Into::Memfd    ? " into a memfd"
                          : into == Into::DmaBuf ? " into a dma-buf"
                                                 : " into a udmabuf";
  }
  const uint64_t size = target.extent_.offset + target.extent_.length;
  Result<Buffer> buffer = into == Into::Host     ? Buffer::allocate_for(file)
                          : into == Into::Memfd  ? Buffer::allocate_memfd(size)
                          : into == Into::DmaBuf ? Buffer::allocate_dma_buf(size)
                                                 : Buffer::allocate_udmabuf(size);
  if (!buffer) return buffer.error();
  target.buffer_ = std::move(*buffer);
  return target;
}

Destination Target::destination() {
  return device_ ? Destination(device_->sink()) : Destination(buffer_, extent_.offset);
}

Result<void> Target::write_to(Output& output) {
  const Result<void> appended = device_ ? append_from_device(output) : append_from_buffer(output);
  return appended ? output.commit() : appended;
}

Result<void> Target::append_from_device(Output& output) {
  std::vector<std::byte> memory(8 << 20);
  for (uint64_t offset = 0; offset < extent_.length; offset += memory.size()) {
    const std::span piece(memory.data(),
                          static_cast<size_t>(std::min<uint64_t>(memory.size(), extent_.length - offset)));
    try {
      device_->read(offset, piece);
    } catch (const std::runtime_error& error) {
      return Error(ErrorCode::Io, error.what());
    }
    if (auto appended = output.append(piece); !appended) return appended;
  }
  return {};
}

Result<void> Target::append_from_buffer(Output& output) {
  const std::span bytes(buffer_.data() + extent_.offset, static_cast<size_t>(extent_.length));
  if (!is_dma_buf_) return output.append(bytes);
  if (auto started = sync_for_reading(buffer_.fd(), DMA_BUF_SYNC_START); !started) return started;
  const Result<void> appended = output.append(bytes);
  const Result<void> ended = sync_for_reading(buffer_.fd(), DMA_BUF_SYNC_END);
  return appended ? ended : appended;
}

}  // namespace weightlift::command
