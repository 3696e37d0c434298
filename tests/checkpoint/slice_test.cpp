#include "checkpoint/writers.h"
#include "support/callbacks.h"
#include "support/random_batch.h"

namespace weightlift::testing {
namespace {

// Element by element, where the last dimension counts blocks of `block_bytes`.
std::vector<std::byte> pick(Bytes whole, const std::vector<uint64_t>& shape, const std::vector<Slice>& slices,
                            size_t block_bytes) {
  std::vector<std::byte> picked;
  for (size_t block = 0; block < whole.size() / block_bytes; ++block) {
    std::vector<uint64_t> index(shape.size());
    for (size_t rest = block, i = shape.size(); i-- > 0; rest /= shape[i]) index[i] = rest % shape[i];
    const auto holds = [&](const Slice& slice) {
      return slice.begin <= index[slice.dimension] && index[slice.dimension] < slice.end;
    };
    if (!std::all_of(slices.begin(), slices.end(), holds)) continue;
    const Bytes bytes = whole.subspan(block * block_bytes, block_bytes);
    picked.insert(picked.end(), bytes.begin(), bytes.end());
  }
  return picked;
}

TEST(Slices, OfAnyDimensionsEqualTheElementsPickedOneByOne) {
  Engine engine = must(Engine::create());
  Dice dice(1);
  for (int round = 0; round < 60; ++round) {
    const bool quantised = round % 2 == 1;
    const size_t block_bytes = quantised ? 18 : 2;
    const uint64_t block_elements = quantised ? 32 : 1;
    std::vector<uint64_t> blocks(dice.between(1, 5));
    size_t bytes = block_bytes;
    for (uint64_t& length : blocks) bytes *= length = dice.between(1, 5);
    std::vector<uint64_t> shape = blocks;
    shape.back() *= block_elements;
    const Model model = quantised ? Model::gguf({{"t", "2", shape, bytes}})
                                  : Model::safetensors({{"t", "F16", shape, bytes}}, 1);
    const Checkpoint checkpoint = model.open();

    for (int attempt = 0; attempt < 20; ++attempt) {
      std::vector<Slice> in_blocks;
      TensorRequest request{"t"};
      std::vector<uint64_t> expected_shape = shape;
      for (size_t dimension = 0; dimension < blocks.size(); ++dimension) {
        if (dice.one_in(2)) continue;
        const size_t begin = dice.between(0, blocks[dimension] - 1);
        const size_t end = dice.between(dice.one_in(10) ? begin : begin + 1, blocks[dimension]);
        const uint64_t scale = dimension + 1 == blocks.size() ? block_elements : 1;
        in_blocks.emplace_back(dimension, begin, end);
        request.slices.emplace_back(dimension, begin * scale, end * scale);
        expected_shape[dimension] = (end - begin) * scale;
      }
      TensorLoad load = must(checkpoint.submit(engine, {request}));
      const Tensor tensor = must(load.next()).tensor;
      ASSERT_EQ(tensor.shape, expected_shape);
      ASSERT_TRUE(same_bytes(bytes_of(tensor.buffer), pick(model.data[0], blocks, in_blocks, block_bytes)))
          << round;
      ASSERT_EQ(must(load.next()).kind, Next::Kind::End);
    }
  }
}

TEST(Slices, OfSeveralDimensionsFillACallersDestinationAndNoMore) {
  const Model model = Model::safetensors({{"t", "F16", {3, 4, 5}, 120}});
  const std::vector<Slice> slices{{1, 1, 3}, {2, 2, 5}};
  const std::vector<std::byte> expected = pick(model.data[0], {3, 4, 5}, slices, 2);
  Guarded memory(expected.size(), 1);
  Guarded device(expected.size());
  MemorySink sink;
  sink.memory = {device.data() - 7, expected.size() + 7};
  Engine engine = must(Engine::create());
  EXPECT_TRUE(fails(model.open().load(engine, {{"t", slices, memory.destination().after(1)}}),
                    ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(model.open().load(engine, {{"t", slices, Destination(sink, 7).after(UINT64_MAX)}}),
                    ErrorCode::OutOfRange));
  EXPECT_TRUE(memory.untouched() && device.untouched());
  ASSERT_TRUE(
      model.open().load(engine, {{"t", slices, memory.destination()}, {"t", slices, Destination(sink, 7)}}));
  EXPECT_TRUE(memory.holds(expected));
  EXPECT_TRUE(device.holds(expected));
}

TEST(Slices, ReadLittleMoreThanTheyNeed) {
  const Model model = Model::safetensors(
      {{"rows", "F32", {1000, 1000}, 4'000'000}, {"wide", "F32", {8, 250'000}, 8'000'000}});
  Engine engine = must(Engine::create());
  const Report report =
      must(model.open().load(engine, {{"rows", {{0, 250, 500}}}, {"wide", {{1, 62'500, 125'000}}}})).report;
  EXPECT_EQ(report.bytes, 3'000'000U);
  EXPECT_LT(report.bytes_read, 12'000'000U * 27 / 100);
}

TEST(Slices, OfTwoInnerDimensionsSkipWideGapsAndReadAcrossNarrowOnes) {
  const Model model = Model::safetensors({{"t", "U8", {8, 100'000, 10}, 8'000'000}});
  const std::vector<Slice> slices{{1, 0, 10'000}, {2, 2, 5}};
  Engine engine = must(Engine::create());
  const LoadedTensors loaded = must(model.open().load(engine, {{"t", slices}}));
  EXPECT_TRUE(
      same_bytes(bytes_of(loaded.tensors[0].buffer), pick(model.data[0], {8, 100'000, 10}, slices, 1)));
  EXPECT_LT(loaded.report.bytes_read, 1'000'000U);
  EXPECT_LT(loaded.report.requests, 20U);
}

TEST(Slices, ThatCantBeHadAreRefused) {
  const Model gguf = Model::gguf({{"q", "12", {2, 512}, 576}, {"novel", "77", {2, 32}, 32}});
  const Model nibbles = Model::safetensors({{"f4", "F4", {4, 3}, 6}});
  const auto lay_out = [](const Model& model, const char* name, std::vector<Slice> slices) {
    return model.open().lay_out({{name, std::move(slices)}});
  };
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{1, 0, 128}}), ErrorCode::InvalidArgument, {"Q4_K", "256"}));
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{1, 1, 257}}), ErrorCode::InvalidArgument, {"cut"}));
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{2, 0, 1}}), ErrorCode::OutOfRange, {"dimension 2"}));
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{0, 1, 3}}), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{0, 2, 1}}), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(lay_out(gguf, "q", {{0, 0, 1}, {0, 1, 2}}), ErrorCode::InvalidArgument, {"two slices"}));
  EXPECT_TRUE(fails(lay_out(gguf, "novel", {{0, 0, 1}}), ErrorCode::Unsupported, {"TYPE_77"}));
  EXPECT_TRUE(fails(lay_out(nibbles, "f4", {{0, 1, 3}}), ErrorCode::InvalidArgument, {"F4"}));
  EXPECT_TRUE(fails(lay_out(nibbles, "f4", {{1, 0, 2}}), ErrorCode::InvalidArgument, {"F4"}));
  EXPECT_EQ(must(lay_out(nibbles, "f4", {{0, 2, 4}})).extents[0].length, 3U);
}

}  // namespace
}  // namespace weightlift::testing
