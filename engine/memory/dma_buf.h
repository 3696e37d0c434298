#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <weightlift/result.h>

namespace weightlift::detail {

// Fails unless `fd` is a dma-buf. The number is the same for all its descriptors, and before Linux 5.3 for
// all dma-bufs.
Result<uint64_t> identify_dma_buf(int fd);

// One load's CPU access to one dma-buf. The sync call covers the whole buffer, so there is only one, and no
// read is reported before it is closed. Opening and closing may block.
struct Bracket {
  Result<void> open();
  Result<void> close();

  Bracket* next = nullptr;
  int fd = -1;
  uint64_t identity = 0;
  bool is_open = false;
  uint64_t missing = 0;  // How many bytes have yet to arrive.
  std::vector<size_t> reads{};
};

}  // namespace weightlift::detail
