#include "load_model.h"

#include <ggml-backend.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "metadata.h"

namespace {

using weightlift::Checkpoint;
using weightlift::Error;
using weightlift::ErrorCode;
using weightlift::Result;
using weightlift::TensorInfo;

constexpr const char* kEmbeddings = "token_embd.weight";
constexpr const char* kOutput = "output.weight";

bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

template <typename T>
T metadata_or(const Checkpoint& checkpoint, const char* key, const T& otherwise) {
  const auto found = checkpoint.metadata().find(key);
  const T* value = found != checkpoint.metadata().end() ? std::get_if<T>(&found->second.value) : nullptr;
  return value != nullptr ? *value : otherwise;
}

Result<void> check_architecture(const Checkpoint& checkpoint) {
  if (checkpoint.format() != weightlift::CheckpointFormat::Gguf)
    return Error(ErrorCode::InvalidFormat, "llama.cpp needs a GGUF model: convert it first");
  std::string kind = metadata_or<std::string>(checkpoint, "general.architecture", "none");
  if (metadata_or<uint64_t>(checkpoint, "llama.expert_count", 0) > 0) kind += " with experts";
  if (kind == "llama") return {};
  return Error(ErrorCode::Unsupported, "the architecture is " + kind +
                                           ", and only a dense llama has been tested: use the stock loader");
}

// From metadata alone, llama.cpp makes every optional tensor too. These values leave the result as it is
// without them. For any other, a guess would give wrong logits in silence.
Result<void> fill_absent(ggml_tensor* tensor) {
  const std::string name = tensor->name;
  const bool is_factor = ends_with(name, "scale") || name == "rope_freqs.weight";
  if (tensor->type != GGML_TYPE_F32 || (!is_factor && !ends_with(name, ".bias")))
    return Error(ErrorCode::InvalidFormat, "the model lacks the tensor " + name);
  const std::vector<float> values(static_cast<size_t>(ggml_nelements(tensor)), is_factor ? 1.0F : 0.0F);
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
  return {};
}

bool has_shape(const ggml_tensor& tensor, const TensorInfo& stored) {
  for (size_t i = 0; i < GGML_MAX_DIMS; ++i) {
    const uint64_t size = i < stored.shape.size() ? stored.shape.rbegin()[static_cast<ptrdiff_t>(i)] : 1;
    if (size != static_cast<uint64_t>(tensor.ne[i])) return false;
  }
  return stored.bytes == ggml_nbytes(&tensor);
}

// ggml's host buffers come from malloc. Faulting in small pages would cost more than the read.
void prefer_huge_pages(ggml_backend_buffer_t buffer) {
  auto* base = static_cast<char*>(ggml_backend_buffer_get_base(buffer));
  const size_t lead = reinterpret_cast<uintptr_t>(base) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(base - lead, ggml_backend_buffer_get_size(buffer) + lead, MADV_HUGEPAGE);
}

// Which of the model's tensors come how.
struct Work {
  std::vector<weightlift::TensorRequest> batch;
  std::vector<weightlift::TensorRequest> stream;
  std::vector<ggml_tensor*> stream_targets;
};

Result<Work> sort_out(const Checkpoint& checkpoint, const std::vector<ggml_tensor*>& tensors) {
  Work work;
  std::set<const TensorInfo*> used;
  std::set<ggml_backend_buffer_t> host_buffers;
  const ggml_tensor* embeddings = nullptr;
  for (ggml_tensor* tensor : tensors) {
    const TensorInfo* stored = checkpoint.find(tensor->name);
    if (stored == nullptr && std::string_view(tensor->name) == kOutput) stored = checkpoint.find(kEmbeddings);
    if (stored == nullptr) {
      if (auto filled = fill_absent(tensor); !filled) return filled.error();
      continue;
    }
    if (!has_shape(*tensor, *stored))
      return Error(ErrorCode::InvalidFormat,
                   "the shape of " + stored->name + " isn't what the metadata implies");
    used.insert(stored);

    if (!ggml_backend_buffer_is_host(tensor->buffer)) {
      work.stream.push_back({stored->name});
      work.stream_targets.push_back(tensor);
    } else if (stored->name == kEmbeddings && embeddings != nullptr && embeddings->buffer == tensor->buffer) {
      tensor->data = embeddings->data;  // Tied, as with the stock loader. Its own pages are never touched.
    } else {
      if (stored->name == kEmbeddings) embeddings = tensor;
      if (host_buffers.insert(tensor->buffer).second) prefer_huge_pages(tensor->buffer);
      work.batch.push_back({stored->name, {}, weightlift::Destination(tensor->data, ggml_nbytes(tensor))});
    }
  }
  for (const TensorInfo& stored : checkpoint.tensors()) {
    if (used.count(&stored) == 0)
      return Error(ErrorCode::InvalidFormat, "llama.cpp has no use for the tensor " + stored.name);
  }
  return work;
}

// Some devices' buffers (OpenCL, Hexagon) take only whole tensors, which rules out a Sink.
Result<void> stream_in(weightlift::Engine& engine, const Checkpoint& checkpoint, const Work& work) {
  auto stream = checkpoint.stream(engine, work.stream, /*budget_bytes=*/256 << 20);
  if (!stream) return stream.error();
  for (ggml_tensor* target : work.stream_targets) {
    const auto next = stream->next();
    if (!next) return next.error();
    ggml_backend_tensor_set(target, next->tensor.buffer.data(), 0, next->tensor.buffer.size());
  }
  return {};
}

}  // namespace

Result<LoadedModel> load_model(weightlift::Engine& engine, const Checkpoint& checkpoint,
                               const llama_model_params& params) {
  if (auto checked = check_architecture(checkpoint); !checked) return checked.error();
  if (params.vocab_only || params.no_alloc)
    return Error(ErrorCode::InvalidArgument, "vocab_only and no_alloc load no weights: use the stock loader");
  auto metadata = to_gguf_context(checkpoint);
  if (!metadata) return metadata.error();
  // With tied embeddings, the output would otherwise be made as float32.
  if (const TensorInfo* tied = checkpoint.find(kEmbeddings);
      tied != nullptr && checkpoint.find(kOutput) == nullptr) {
    if (auto added = add_tensor(**metadata, kOutput, *tied); !added) return added.error();
  }

  // The callback only collects the tensors, so that they can be loaded together.
  std::vector<ggml_tensor*> tensors;
  const auto collect = [](ggml_tensor* tensor, void* list) {
    static_cast<std::vector<ggml_tensor*>*>(list)->push_back(tensor);
  };
  llama_model_ptr model(llama_model_init_from_user(metadata->get(), collect, &tensors, params));
  if (!model) return Error(ErrorCode::InvalidFormat, "llama.cpp refused the model's metadata: see its log");

  const Result<Work> work = sort_out(checkpoint, tensors);
  if (!work) return work.error();
  // From metadata, b9222 gives quantised tensors wrong strides while it places them, so no GPU accepts them.
  const auto is_quantised = [](const ggml_tensor* tensor) { return ggml_is_quantized(tensor->type); };
  const bool is_placed =
      params.tensor_buft_overrides != nullptr && params.tensor_buft_overrides->pattern != nullptr;
  if (!work->stream.empty() && !is_placed && std::any_of(tensors.begin(), tensors.end(), is_quantised) &&
      std::none_of(work->stream_targets.begin(), work->stream_targets.end(), is_quantised)) {
    return Error(
        ErrorCode::Unsupported,
        "this llama.cpp would leave the quantised weights on the CPU: use the stock loader to offload them");
  }
  const auto batch = checkpoint.submit(engine, work->batch);
  if (!batch) return batch.error();
  if (auto streamed = stream_in(engine, checkpoint, *work); !streamed) return streamed.error();
  if (auto report = batch->wait(); !report) return report.error();
  return LoadedModel{std::move(*metadata), std::move(model), work->batch.size(), work->stream.size()};
}
