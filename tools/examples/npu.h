#pragma once

// Stands in for an NPU.

#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include <weightlift/weightlift.h>

#include "or_exit.h"

// Memory with a descriptor to hand to a driver: a dma-buf, or a memfd on a machine that has no heap.
inline weightlift::Buffer allocate_for_npu(uint64_t size) {
  weightlift::Result<weightlift::Buffer> dma_buf = weightlift::Buffer::allocate_dma_buf(size, "system");
  if (dma_buf) return std::move(*dma_buf);
  std::fprintf(stderr, "Using a memfd: %s\n", dma_buf.error().message());
  return or_exit(weightlift::Buffer::allocate_memfd(size));
}

// Where an NPU would take buffer.fd(), this adds up an operand's bytes on the CPU. A memfd ignores the syncs.
inline uint64_t compute(const weightlift::Buffer& buffer, weightlift::Extent operand) {
  const auto sync = [&](uint64_t edge) {
    dma_buf_sync request{edge | DMA_BUF_SYNC_READ};
    TEMP_FAILURE_RETRY(ioctl(buffer.fd(), DMA_BUF_IOCTL_SYNC, &request));
  };
  uint64_t sum = 0;
  sync(DMA_BUF_SYNC_START);
  for (uint64_t i = 0; i < operand.length; ++i)
    sum += std::to_integer<uint64_t>(buffer.data()[operand.offset + i]);
  sync(DMA_BUF_SYNC_END);
  return sum;
}
