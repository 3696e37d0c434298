#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "checkpoint/writers.h"
#include "support/callbacks.h"
#include "support/manual_fence.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

using namespace std::chrono_literals;

const std::vector<Written> kMixed{
    {"bytes", "U8", {3}, 3},  {"floats", "F32", {300, 1000}, 1'200'000}, {"empty", "F16", {0, 5}, 0},
    {"scalar", "F64", {}, 8}, {"halves", "BF16", {70'001}, 140'002},     {"novel", "Q9", {5}, 7}};

uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.buffer.data()); }

uint64_t bytes_read_by_this_process() {
  std::string rchar;
  uint64_t bytes = 0;
  EXPECT_TRUE(std::ifstream("/proc/self/io") >> rchar >> bytes);
  return bytes;
}

using TensorLoads = OnEachQueue;
RUN_ON_EACH_QUEUE(TensorLoads);

TEST_P(TensorLoads, AreAlignedForTheirDtypeOrAsAskedWhateverTheOffsets) {
  Engine engine = make_engine();
  for (const size_t misalignment : {0U, 1U, 5U}) {
    const Model model = Model::safetensors(kMixed, misalignment);
    const Checkpoint checkpoint = model.open();
    for (const uint64_t alignment : {0U, 64U, 4096U, 1U << 20}) {
      const LoadedTensors loaded =
          must(checkpoint.load(engine, must(checkpoint.select()), {.alignment = alignment}));
      const std::vector<uint64_t> natural{1, 4, 2, 8, 2, 8};
      ASSERT_EQ(loaded.tensors.size(), kMixed.size());
      for (size_t i = 0; i < kMixed.size(); ++i) {
        const Tensor& tensor = loaded.tensors[i];
        EXPECT_EQ(std::tie(tensor.request, tensor.name, tensor.dtype, tensor.shape),
                  std::tie(i, kMixed[i].name, kMixed[i].dtype, kMixed[i].shape));
        EXPECT_TRUE(same_bytes(bytes_of(tensor.buffer), model.data[i]));
        EXPECT_EQ(address_of(tensor) % std::max(alignment, natural[i]), 0U) << tensor.name;
      }
    }
  }
}

TEST(MappedTensors, AreAlignedAsCopiesAreAndCopiedOnlyForThat) {
  Engine engine = must(Engine::create());
  for (const size_t misalignment : {0U, 1U, 5U}) {
    const Model model = Model::safetensors(kMixed, misalignment);
    const Checkpoint checkpoint = model.open();
    for (const uint64_t alignment : {0U, 64U, 1U << 20}) {
      const LoadedTensors loaded =
          must(checkpoint.load(engine, must(checkpoint.select()), {.alignment = alignment, .mapped = true}));
      const std::vector<uint64_t> natural{1, 4, 2, 8, 2, 8};
      uint64_t aligned_in_file = 0;
      for (size_t i = 0; i < kMixed.size(); ++i) {
        const uint64_t wanted = std::max(alignment, natural[i]);
        EXPECT_TRUE(same_bytes(bytes_of(loaded.tensors[i].buffer), model.data[i]));
        EXPECT_EQ(address_of(loaded.tensors[i]) % wanted, 0U) << kMixed[i].name;
        if (checkpoint.find(kMixed[i].name)->offset % wanted == 0) aligned_in_file += kMixed[i].bytes;
      }
      EXPECT_EQ(loaded.report.bytes_mapped, aligned_in_file);
    }
  }
}

TEST(MappedTensors, CanBeWrittenAndFreedApartOverShardsAndInStreams) {
  const Model first = Model::safetensors({{"a", "U8", {100, 1000}, 100'000}, {"b", "U8", {50'000}, 50'000}});
  const Model second = Model::safetensors({{"c", "U8", {70'000}, 70'000}}, 0, 3);
  const Checkpoint checkpoint = must(Checkpoint::from_shards({first.file.open(), second.file.open()}));
  Engine engine = must(Engine::create());
  Guarded memory(70'000);
  LoadedTensors loaded = must(checkpoint.load(
      engine, {{"c"}, {"a"}, {"a"}, {"b"}, {"c", {}, memory.destination()}}, {.mapped = true}));
  EXPECT_EQ(loaded.report.bytes_mapped, 220'000U);
  std::fill_n(loaded.tensors[1].buffer.data(), 100'000, std::byte{1});
  std::fill_n(loaded.tensors[3].buffer.data(), 50'000, std::byte{2});
  loaded.tensors[1].buffer = {};
  EXPECT_TRUE(same_bytes(bytes_of(loaded.tensors[0].buffer), second.data[0]));
  EXPECT_TRUE(same_bytes(bytes_of(loaded.tensors[2].buffer), first.data[0]));
  EXPECT_EQ(std::ranges::count(bytes_of(loaded.tensors[3].buffer), std::byte{2}), 50'000);
  EXPECT_TRUE(memory.holds(second.data[0]));

  TensorStream stream = must(checkpoint.stream(engine, {{"b"}, {"c"}}, 1000, {.mapped = true}));
  EXPECT_TRUE(same_bytes(bytes_of(must(stream.next()).tensor.buffer), first.data[1]));
  EXPECT_TRUE(same_bytes(bytes_of(must(stream.next()).tensor.buffer), second.data[0]));
  EXPECT_EQ(must(stream.report()).bytes_mapped, 120'000U);
}

TEST_P(TensorLoads, LandInPlaceInAnyOrderOverShardsAndOpeningReadsOnlyHeaders) {
  const auto layer = [](const std::string& name) {
    return std::vector<Written>{{name + ".up", "BF16", {1000, 2000}, 4'000'000},
                                {name + ".norm", "BF16", {2000}, 4000},
                                {name + ".down", "BF16", {2000, 1000}, 4'000'000}};
  };
  const Model first = Model::safetensors(layer("a"), 8);
  const Model second = Model::safetensors(layer("b"), 24, 3);
  const uint64_t before = bytes_read_by_this_process();
  const Checkpoint checkpoint = must(Checkpoint::from_shards({first.file.open(), second.file.open()}));
  EXPECT_LT(bytes_read_by_this_process() - before, 200'000U);

  std::vector<TensorRequest> requests = must(checkpoint.select());
  std::reverse(requests.begin(), requests.end());
  EXPECT_LT(must(checkpoint.lay_out(requests)).size, 2 * 8'004'000U + 2 * 4096);
  Engine engine = make_engine();
  const LoadedTensors loaded = must(checkpoint.load(engine, requests));
  EXPECT_GT(loaded.report.bytes_in_place, loaded.report.bytes * 99 / 100);
  EXPECT_TRUE(same_bytes(bytes_of(loaded.tensors[0].buffer), second.data[2]));
  EXPECT_TRUE(same_bytes(bytes_of(loaded.tensors[4].buffer), first.data[1]));
}

TEST_P(TensorLoads, AreHandedOverAsTheyCompleteIntoAnyDestination) {
  const Model model = Model::safetensors(kMixed);
  const Model other = Model::safetensors({{"late", "U8", {100}, 100}});
  const Checkpoint checkpoint = must(Checkpoint::from_shards({model.file.open(), other.file.open()}));
  StalledSink sink(100);
  Guarded memory(140'002, 1);
  Engine engine = make_engine();
  TensorLoad load =
      must(checkpoint.submit(engine, {{"late", {}, sink}, {"floats"}, {"halves", {}, memory.destination()}}));
  std::set<size_t> early;
  for (int i = 0; i < 2; ++i) {
    const Tensor tensor = must(load.next()).tensor;
    early.insert(tensor.request);
    EXPECT_TRUE(same_bytes(bytes_of(tensor.buffer), tensor.request == 1 ? model.data[1] : Bytes()));
  }
  EXPECT_EQ(early, std::set<size_t>({1, 2}));
  EXPECT_TRUE(memory.holds(model.data[4]));
  EXPECT_EQ(must(load.next(5ms)).kind, Next::Kind::Timeout);
  EXPECT_EQ(load.progress().reads_done, 2U);

  sink.release();
  EXPECT_EQ(must(load.next()).tensor.name, "late");
  EXPECT_TRUE(same_bytes(sink.memory, other.data[0]));
  EXPECT_EQ(must(load.next()).kind, Next::Kind::End);
  EXPECT_EQ(must(load.wait()).bytes, 1'340'102U);
  EXPECT_EQ(load.fence().state(), FenceState::Signaled);
}

TEST_P(TensorLoads, EachIsFreedAloneEvenDuringTheLoadAndOutlivesAllElse) {
  const Model model = Model::safetensors({{"large", "U8", {8 << 20}, 8 << 20}, {"small", "U8", {100}, 100}});
  const Model other = Model::safetensors({{"late", "U8", {100}, 100}});
  std::map<std::string, Tensor> tensors;
  {
    Engine engine = make_engine();
    StalledSink sink(100);
    TensorLoad load = must(must(Checkpoint::from_shards({model.file.open(), other.file.open()}))
                               .submit(engine, {{"large"}, {"small"}, {"late", {}, sink}}));
    while (tensors.size() < 2) {
      Tensor tensor = must(load.next()).tensor;
      const std::string name = tensor.name;
      tensors[name] = std::move(tensor);
    }
    std::byte* middle = tensors["large"].buffer.data() + (4 << 20) - address_of(tensors["large"]) % 65536;
    const auto is_resident = [&] {
      unsigned char state = 0;
      return mincore(middle, 1, &state) == 0 && (state & 1U) != 0;
    };
    EXPECT_TRUE(is_resident());
    tensors.erase("large");
    EXPECT_FALSE(is_resident());
    sink.release();
  }
  EXPECT_TRUE(same_bytes(bytes_of(tensors["small"].buffer), model.data[1]));
}

TEST_P(TensorLoads, AFailureComesInPlaceOfTheEnd) {
  const Model model = Model::safetensors(kMixed);
  const Checkpoint checkpoint = model.open();
  Engine engine = make_engine();
  TensorLoad waiting =
      must(checkpoint.submit(engine, {{"floats"}}, {.load = {.wait_for = {ManualFence().fence}}}));
  waiting.cancel();
  EXPECT_TRUE(fails(waiting.next(), ErrorCode::Cancelled));
  EXPECT_TRUE(fails(waiting.wait(), ErrorCode::Cancelled));
  ASSERT_EQ(truncate(model.file.path().c_str(), 500'000), 0);
  EXPECT_TRUE(fails(checkpoint.load(engine, {{"floats"}}), ErrorCode::Truncated, {model.file.path()}));
}

TEST(TensorRequests, AreAllCheckedFirst) {
  const Model model = Model::safetensors(kMixed);
  const Checkpoint checkpoint = model.open();
  Engine engine = must(Engine::create());
  Guarded memory(3);
  FunctionObserver observer;
  EXPECT_TRUE(fails(checkpoint.load(engine, {{"bytes", {}, memory.destination()}, {"absent"}}),
                    ErrorCode::NotFound, {"'absent'"}));
  EXPECT_TRUE(fails(checkpoint.load(engine, {{"scalar", {}, memory.destination()}}), ErrorCode::OutOfRange));
  EXPECT_TRUE(fails(checkpoint.load(engine, {}, {.alignment = 48}), ErrorCode::InvalidArgument, {"48"}));
  EXPECT_TRUE(
      fails(checkpoint.load(engine, {}, {.load = {.observer = &observer}}), ErrorCode::InvalidArgument));
  EXPECT_TRUE(memory.untouched());
  EXPECT_TRUE(must(checkpoint.load(engine, {})).tensors.empty());
  EXPECT_EQ(must(checkpoint.select("[eh]*")).size(), 2U);
  EXPECT_TRUE(fails(Checkpoint::from_shards({}), ErrorCode::InvalidArgument));
  EXPECT_TRUE(fails(Checkpoint::from_shards({model.file.open(), model.file.open()}), ErrorCode::InvalidFormat,
                    {"in both"}));
}

TEST(Metadata, KeepsItsStoredType) {
  using namespace std::string_literals;
  const auto u64 = [](char low) { return low + "\0\0\0\0\0\0\0"s; };
  const std::string content = "GGUF\3\0\0\0"s + u64(0) + u64(2) + u64(1) + "n\3\0\0\0\xfe\xff"s + u64(1) +
                              "v\x09\0\0\0\6\0\0\0"s + u64(0);
  const ScratchFile file(std::as_bytes(std::span(content)));
  const Metadata metadata = must(Checkpoint::open(file.path())).metadata();
  EXPECT_EQ(std::pair(std::get<int64_t>(metadata.at("n").value), metadata.at("n").type),
            std::pair(int64_t{-2}, MetadataType::I16));
  EXPECT_TRUE(std::get<std::vector<MetadataValue>>(metadata.at("v").value).empty());
  EXPECT_EQ(std::pair(metadata.at("v").type, metadata.at("v").element_type),
            std::pair(MetadataType::Array, MetadataType::F32));
}

TEST(TensorLayouts, WasteLittleOnScatteredSmallTensors) {
  std::vector<Written> tensors;
  tensors.reserve(1000);
  for (int i = 0; i < 1000; ++i) tensors.push_back({std::to_string(i), "F32", {100}, 400});
  const Model model = Model::safetensors(tensors);
  const Checkpoint checkpoint = model.open();
  EXPECT_LT(must(checkpoint.lay_out(must(checkpoint.select("*7")))).size, 100 * 500U);
}

TEST(CheckpointInASandbox, OpensAWindowOnADescriptor) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan kills a forked child that starts a thread";
#endif
  SKIP_WITHOUT_DIRECT_IO();
  if (!seccomp_is_available()) GTEST_SKIP() << "this kernel has no seccomp filters";
  const Model model = Model::gguf({{"q", "8", {4, 64}, 272}});
  const std::string archive = "junk" + model.content + "more junk";
  const ScratchFile apk(std::as_bytes(std::span(archive)));
  UniqueFd fd = apk.descriptor(O_DIRECT);
  EXPECT_TRUE(passes_in_child([&] {
    refuse_calls({SYS_openat}, EACCES);
    const Checkpoint checkpoint = must(
        Checkpoint::from_shards({must(must(File::adopt(std::move(fd))).slice(4, model.content.size()))}));
    EXPECT_TRUE(checkpoint.warnings().empty());
    Engine engine = must(Engine::create());
    EXPECT_TRUE(
        same_bytes(bytes_of(must(checkpoint.load(engine, {{"q"}})).tensors[0].buffer), model.data[0]));
  }));
}

}  // namespace
}  // namespace weightlift::testing
