// Packs many operands into one NPU buffer, and loads them in one call.
// Usage: pack_operands FILE. It takes the file for a row of operands of mixed sizes, and prints their sums.

#include <algorithm>
#include <vector>

#include "npu.h"

namespace {

// A real backend has these from the model's header.
std::vector<weightlift::Extent> operands_in(const weightlift::File& file) {
  std::vector<weightlift::Extent> operands;
  for (uint64_t offset = 0; offset < file.size(); offset += operands.back().length) {
    const uint64_t length = operands.size() % 2 == 0 ? 300'000 : 1000;  // A matrix, then its bias.
    operands.push_back({offset, std::min(length, file.size() - offset)});
  }
  return operands;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("Usage: pack_operands FILE\n", stderr);
    return 2;
  }
  const weightlift::File file = or_exit(weightlift::File::open(argv[1]));
  const std::vector<weightlift::Extent> operands = operands_in(file);

  constexpr uint64_t kNpuAlignment = 128;
  weightlift::Layout layout;
  std::vector<weightlift::Extent> places;
  places.reserve(operands.size());
  for (const weightlift::Extent& operand : operands)
    places.push_back(or_exit(layout.append(operand.length, kNpuAlignment)));
  weightlift::Buffer buffer = allocate_for_npu(layout.size());

  std::vector<weightlift::Read> reads;
  reads.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    reads.push_back({file, operands[i].offset, operands[i].length, {buffer, places[i].offset}});
  }
  weightlift::Engine engine = or_exit(weightlift::Engine::create());
  or_exit(or_exit(engine.submit(reads)).wait());

  for (const weightlift::Extent& place : places) {
    std::printf("%" PRIu64 " bytes at %" PRIu64 ": %" PRIu64 "\n", place.length, place.offset,
                compute(buffer, place));
  }
  return 0;
}
