#include "checkpoint/part.h"

#include <algorithm>
#include <bit>

#include "checkpoint/formats/format.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Narrows the part's shape, and returns where each dimension starts.
std::vector<uint64_t> apply_slices(Part& part, const std::vector<Slice>& slices) {
  const TensorInfo& tensor = *part.tensor;
  std::vector<uint64_t> starts(tensor.shape.size());
  std::vector<bool> sliced(tensor.shape.size());
  for (const auto& [dimension, begin, end] : slices) {
    if (dimension >= tensor.shape.size()) {
      refuse(ErrorCode::OutOfRange, "can't slice dimension {} of {}, which has {}: count them from 0",
             dimension, quote(tensor.name), tensor.shape.size());
    }
    if (begin > end || end > tensor.shape[dimension]) {
      refuse(ErrorCode::OutOfRange,
             "the slice [{}, {}) doesn't fit dimension {} of {}: keep it within [0, {})", begin, end,
             dimension, quote(tensor.name), tensor.shape[dimension]);
    }
    if (sliced[dimension])
      refuse(ErrorCode::InvalidArgument, "dimension {} of {} has two slices: make them two requests",
             dimension, quote(tensor.name));
    sliced[dimension] = true;
    starts[dimension] = begin;
    part.shape[dimension] = end - begin;
  }
  return starts;
}

// For a part that is neither empty nor the whole tensor, so nothing here can overflow.
void find_runs(Part& part, const std::vector<uint64_t>& starts, const Dtype& dtype) {
  const TensorInfo& tensor = *part.tensor;
  const auto to_bytes = [&](uint64_t elements) {
    if (elements % dtype.block_elements != 0) {
      refuse(ErrorCode::InvalidArgument,
             "that slice of {} would cut its {} blocks: start and end each run at a multiple of {} elements",
             quote(tensor.name), dtype.name, dtype.block_elements);
    }
    return elements / dtype.block_elements * dtype.block_bytes;
  };
  uint64_t first = 0;  // These count elements.
  uint64_t run = 1;
  uint64_t stride = 1;
  for (size_t dimension = tensor.shape.size(); dimension-- > 0; stride *= tensor.shape[dimension]) {
    const uint64_t count = part.shape[dimension];
    first += starts[dimension] * stride;
    if (count == 1) continue;
    if (part.steps.empty() && run == stride) {
      run *= count;
    } else if (!part.steps.empty() &&
               part.steps.back().count * part.steps.back().stride == to_bytes(stride)) {
      part.steps.back().count *= count;
    } else {
      part.steps.emplace_back(count, to_bytes(stride));
    }
  }
  part.offset += to_bytes(first);
  part.bytes = part.run_bytes = to_bytes(run);
  for (const Repeat& step : part.steps) part.bytes *= step.count;
}

}  // namespace

Part Part::from(const Checkpoint& checkpoint, const TensorRequest& request, uint64_t alignment) {
  const TensorInfo* tensor = checkpoint.find(request.name);
  if (tensor == nullptr) {
    refuse(ErrorCode::NotFound,
           "the checkpoint of '{}' has no tensor {}: 'weightlift inspect' lists their names",
           checkpoint.shards().front().name(), quote(request.name));
  }
  const Dtype* dtype = format_of(checkpoint.format()).find_dtype(tensor->dtype);
  Part part{{.file = &checkpoint.shards()[tensor->shard],
             .offset = tensor->offset,
             .run_bytes = tensor->bytes,
             .bytes = tensor->bytes,
             .alignment = std::max<uint64_t>(alignment, dtype != nullptr ? dtype->alignment() : 8),
             .needs_memory = !request.destination},
            tensor,
            tensor->shape};
  if (request.slices.empty()) return part;
  const std::vector<uint64_t> starts = apply_slices(part, request.slices);
  if (part.shape == tensor->shape) return part;
  if (dtype == nullptr) {
    refuse(ErrorCode::Unsupported, "can't slice {}, since its dtype {} is unknown: load it whole",
           quote(tensor->name), quote(tensor->dtype));
  }
  if (std::find(part.shape.begin(), part.shape.end(), 0) != part.shape.end()) {
    part.bytes = part.run_bytes = 0;
  } else {
    find_runs(part, starts, *dtype);
  }
  return part;
}

std::vector<Part> parts_of(const Checkpoint& checkpoint, std::span<const TensorRequest> requests,
                           const TensorOptions& options) {
  if (options.alignment != 0 && !std::has_single_bit(options.alignment)) {
    refuse(ErrorCode::InvalidArgument, "the alignment is {}: use a power of two, or 0", options.alignment);
  }
  if (options.load.observer != nullptr) {
    refuse(ErrorCode::InvalidArgument,
           "a load of tensors can't have an observer: load the whole file to verify it");
  }
  std::vector<Part> parts;
  parts.reserve(requests.size());
  for (const TensorRequest& request : requests)
    parts.push_back(Part::from(checkpoint, request, options.alignment));
  return parts;
}

}  // namespace weightlift::detail::checkpoint
