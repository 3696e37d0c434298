// Streams a model's layers through two buffers, computing on one while the next loads into the other.
// Usage: stream_layers FILE. It takes each MiB of the file for a layer, and prints their sums.

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <deque>

#include "npu.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("Usage: stream_layers FILE\n", stderr);
    return 2;
  }
  constexpr uint64_t kLayerBytes = 1 << 20;
  const weightlift::File file = or_exit(weightlift::File::open(argv[1]));
  const uint64_t layers = (file.size() + kLayerBytes - 1) / kLayerBytes;
  const auto bytes_of = [&](uint64_t layer) {
    return std::min(kLayerBytes, file.size() - layer * kLayerBytes);
  };

  std::array<weightlift::Buffer, 2> buffers{allocate_for_npu(kLayerBytes), allocate_for_npu(kLayerBytes)};
  weightlift::Engine engine = or_exit(weightlift::Engine::create());
  std::deque<weightlift::Load> loads;
  const auto load_layer = [&](uint64_t layer, const weightlift::Fence& buffer_is_free) {
    if (layer >= layers) return;
    weightlift::LoadOptions options;
    options.wait_for = {buffer_is_free};
    loads.push_back(
        or_exit(engine.submit({{file, layer * kLayerBytes, bytes_of(layer), buffers[layer % 2]}}, options)));
  };

  load_layer(0, weightlift::Fence::signaled());
  load_layer(1, weightlift::Fence::signaled());
  for (uint64_t layer = 0; layer < layers; ++layer) {
    or_exit(loads.front().wait());
    loads.pop_front();

    // An NPU's driver starts the work and gives a sync_file for its end. Here an eventfd stands in.
    const int computed = eventfd(0, EFD_CLOEXEC);
    const weightlift::Fence fence = or_exit(weightlift::Fence::adopt(weightlift::UniqueFd(computed)));
    load_layer(layer + 2, fence);  // Returns at once, and writes this buffer only after the compute.

    std::printf("layer %" PRIu64 ": %" PRIu64 "\n", layer, compute(buffers[layer % 2], {0, bytes_of(layer)}));
    eventfd_write(computed, 1);
  }
  return 0;
}
