// Loads by tensor, and verified loads: the ratios that docs/performance.md quotes for checkpoints.

#include <fcntl.h>
#include <openssl/evp.h>

#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <weightlift/checkpoint.h>
#include <weightlift/sha256.h>

#include "check.h"
#include "statistics.h"
#include "suites/race.h"
#include "temporary_file.h"

namespace weightlift::bench {
namespace {

// Random BF16 weights in the shapes of Llama 3.2 1B: 2.47 GB.
class LlamaFile {
 public:
  LlamaFile() {
    add("model.embed_tokens", {128'256, 2048});
    for (int layer = 0; layer < 16; ++layer) {
      const auto name = [&](const char* part) { return fmt::format("model.layers.{}.{}", layer, part); };
      for (const char* part : {"input_layernorm", "post_attention_layernorm"}) add(name(part), {2048});
      for (const char* part : {"mlp.gate_proj", "mlp.up_proj"}) add(name(part), {8192, 2048});
      add(name("mlp.down_proj"), {2048, 8192});
      for (const char* part : {"self_attn.k_proj", "self_attn.v_proj"}) add(name(part), {512, 2048});
      for (const char* part : {"self_attn.q_proj", "self_attn.o_proj"}) add(name(part), {2048, 2048});
    }
    add("model.norm", {2048});
    header_.back() = '}';
    header_.resize((header_.size() + 7) / 8 * 8, ' ');
    for (size_t i = 0; i < 8; ++i) header_[i] = static_cast<char>(uint64_t{header_.size() - 8} >> (8 * i));

    file_.grow_to(header_.size() + data_bytes_);
    const UniqueFd fd(open(file_.path().c_str(), O_WRONLY | O_CLOEXEC));
    require(write(fd.get(), header_.data(), header_.size()) == std::ssize(header_), "write", file_.path());
    subject_.emplace(file_.path());
  }

  const Subject& subject() const { return *subject_; }
  const std::string& header() const { return header_; }

 private:
  void add(const std::string& name, const std::vector<uint64_t>& shape) {
    const uint64_t begin = data_bytes_;
    data_bytes_ += 2 * shape[0] * (shape.size() > 1 ? shape[1] : 1);
    header_ += fmt::format(R"("{}.weight":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}},)", name,
                           fmt::join(shape, ","), begin, data_bytes_);
  }

  TemporaryFile file_{".", 0};
  std::string header_ = std::string(8, '\0') + "{";
  uint64_t data_bytes_ = 0;
  std::optional<Subject> subject_;
};

// Leaves its report in `report`.
Mode by_tensor(const LlamaFile& llama, Report& report) {
  const Memory copy = touched_memory(llama.subject().size());
  const auto load = [&llama, &report, copy](const Subject& subject, Memory /*unused*/) -> Delivery {
    const Checkpoint checkpoint = must(Checkpoint::open(subject.path()));
    Engine engine = must(Engine::create());
    const auto loaded =
        std::make_shared<LoadedTensors>(must(checkpoint.load(engine, must(checkpoint.select()))));
    report = loaded->report;
    const auto join = [&llama, loaded, copy] {
      std::byte* to = std::copy_n(reinterpret_cast<const std::byte*>(llama.header().data()),
                                  llama.header().size(), copy.data());
      for (const Tensor& tensor : loaded->tensors)
        to = std::copy_n(tensor.buffer.data(), tensor.buffer.size(), to);
    };
    return {copy, loaded, join};
  };
  return {.name = "tensors", .load = load, .queue = Queue::Auto};
}

double share_read_for_a_quarter_of_the_rows(const Subject& subject) {
  const Checkpoint checkpoint = must(Checkpoint::open(subject.path()));
  std::vector<TensorRequest> requests;
  for (const TensorInfo& tensor : checkpoint.tensors())
    requests.push_back({tensor.name, {{0, tensor.shape[0] / 4, tensor.shape[0] / 2}}});
  reach(subject, CacheState::Cold);
  Engine engine = must(Engine::create());
  return static_cast<double>(must(checkpoint.load(engine, requests)).report.bytes_read) /
         static_cast<double>(subject.size());
}

void whole_checkpoint(benchmark::State& state) {
  const LlamaFile llama;
  const Subject& subject = llama.subject();
  Report report;
  const Race race(state, CacheState::Cold,
                  {{.label = "tensors", .mode = by_tensor(llama, report), .subject = &subject},
                   {.label = "raw", .mode = mode_named("auto"), .subject = &subject}});
  race.show_ratios("tensors", {"raw"});
  state.counters["in_place_%"] =
      100 * static_cast<double>(report.bytes_in_place) / static_cast<double>(report.bytes);
  state.counters["most_extra_MiB"] =
      (quantile(race["tensors"].peak_bytes, 1) - static_cast<double>(report.bytes)) / kMiB;
  state.counters["quarter_read_%"] = 100 * share_read_for_a_quarter_of_the_rows(subject);
}

// Half of each of the two inner dimensions of 10 million rows: 160 MB in runs of 8 bytes.
void inner_slice(benchmark::State& state) {
  constexpr uint64_t kRows = 10'000'000;
  constexpr uint64_t kHeaderBytes = 128;
  std::string header = fmt::format(R"({}{{"t":{{"dtype":"F32","shape":[{},4,4],"data_offsets":[0,{}]}}}})",
                                   std::string(8, '\0'), kRows, kRows * 64);
  header.resize(kHeaderBytes, ' ');
  header[0] = kHeaderBytes - 8;
  const TemporaryFile file(".", kHeaderBytes + kRows * 64);
  const UniqueFd fd(open(file.path().c_str(), O_WRONLY | O_CLOEXEC));
  require(write(fd.get(), header.data(), header.size()) == std::ssize(header), "write", file.path());
  const Subject subject(file.path());
  const Memory whole = touched_memory(subject.size());
  read_exactly(subject.open_descriptor().get(), whole, 0, subject.path());

  const auto load = [whole](const Subject& from, Memory /*unused*/) -> Delivery {
    Engine engine = must(Engine::create());
    const auto loaded = std::make_shared<LoadedTensors>(
        must(must(Checkpoint::open(from.path())).load(engine, {{"t", {{1, 1, 3}, {2, 1, 3}}}})));
    // The slice goes back into the file's bytes, which are then checked.
    const auto put_back = [loaded, whole] {
      for (uint64_t run = 0; run < 2 * kRows; ++run)
        std::copy_n(loaded->tensors[0].buffer.data() + 8 * run, 8,
                    &whole[kHeaderBytes + run / 2 * 64 + run % 2 * 16 + 20]);
    };
    return {whole, loaded, put_back};
  };
  const Race race(
      state, CacheState::Cold,
      {{.label = "slice", .mode = {.name = "slice", .load = load, .queue = Queue::Auto}, .subject = &subject},
       {.label = "raw", .mode = mode_named("auto"), .subject = &subject}});
  race.show_ratios("slice", {"raw"});
  state.counters["slice_s"] = static_cast<double>(subject.size()) / median(race["slice"].bytes_per_second);
  state.counters["slice_most_MB"] = quantile(race["slice"].peak_bytes, 1) / 1e6;
}

std::string sha256_of(std::span<const std::byte> bytes) {
  std::array<unsigned char, 32> digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw std::runtime_error("libcrypto has no SHA-256");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

void verified(benchmark::State& state) {
  const Delivery content = mode_named("auto").load(subject_of(kTwoGiB), {});
  const std::string digest = sha256_of(content.bytes);
  const auto hash_alone = [&](const Subject&, Memory) {
    if (sha256_of(content.bytes) != digest) throw WrongBytes("the digest changed");
    return Delivery{content.bytes, nullptr};
  };
  const auto load = [&](const Subject& subject, Memory into) -> Delivery {
    const File file = subject.open_file();
    const std::unique_ptr<Observer> observer = must(make_sha256_observer(file, digest));
    const auto buffer = std::make_shared<Buffer>(into.empty() ? must(Buffer::allocate_for(file)) : Buffer());
    const Destination destination = into.empty() ? Destination(*buffer) : into.part(0, into.size());
    must(must(Engine::create()).load(file, destination, {.observer = observer.get()}));
    return {into.empty() ? std::span(buffer->data(), buffer->size()) : into, buffer};
  };
  const Mode verifying{.name = "verified", .load = load, .queue = Queue::Auto};
  const Race race(state, CacheState::Cold,
                  {{"fresh", verifying},
                   {"touched", verifying, touched_memory(kTwoGiB)},
                   {"hash", {.name = "hash", .load = hash_alone, .queue = Queue::Auto}},
                   fresh("auto")});
  for (const char* label : {"fresh", "touched"}) race.show_ratios(label, {"hash", "auto"});
}

}  // namespace

void add_checkpoints() {
  add_benchmark("checkpoints/whole", whole_checkpoint)->Iterations(21);
  add_benchmark("checkpoints/inner_slice", inner_slice)->Iterations(21);
  add_benchmark("checkpoints/verified", verified)->Iterations(11);
}

}  // namespace weightlift::bench
