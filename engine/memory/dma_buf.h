#pragma once

#include <cstdint>

#include <weightlift/result.h>

namespace weightlift::detail {

// A number that is equal for all descriptors of one dma-buf, or an error if `fd` is no dma-buf. Before Linux
// 5.3 all dma-bufs give one number.
Result<uint64_t> identify_dma_buf(int fd);

// The CPU may write to a dma-buf only between a Start and an End, each of which covers the whole buffer.
enum class DmaBufSync { Start, End };

// May block, until the devices that use the dma-buf are done with it.
Result<void> sync_dma_buf(int fd, DmaBufSync sync);

}  // namespace weightlift::detail
