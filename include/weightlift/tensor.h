#pragma once

// Link weightlift::checkpoint.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <weightlift/buffer.h>
#include <weightlift/options.h>
#include <weightlift/read.h>

namespace weightlift {

/// A tensor as its checkpoint describes it. The texts are the file's own bytes: escape them for a terminal.
struct TensorInfo {
  std::string name;
  /// As the format spells it: "BF16", "Q4_K". A GGUF type that we don't know is "TYPE_" and its number.
  std::string dtype;
  /// Outermost first, also for GGUF, which stores it the other way round. Empty for a scalar.
  std::vector<uint64_t> shape;
  size_t shard = 0;     ///< Which of Checkpoint::shards().
  uint64_t offset = 0;  ///< In that File.
  /// For an unknown GGUF type, all that lies before the next tensor, padding included.
  uint64_t bytes = 0;
};

/// The indices [begin, end) of one dimension of TensorInfo::shape.
struct Slice {
  Slice(size_t of_dimension, uint64_t from, uint64_t up_to) noexcept
      : dimension(of_dimension), begin(from), end(up_to) {}

  size_t dimension;
  uint64_t begin;
  uint64_t end;
};

/// A tensor to load, or a part of one.
struct TensorRequest {
  std::string name;
  /// One at most for each dimension. The part arrives packed, in row-major order. A slice that would cut a
  /// quantised block or a byte is refused, as is any of a dtype that we don't know.
  std::vector<Slice> slices{};
  /// Without one, it gets memory of its own. With one, its alignment is your affair.
  std::optional<Destination> destination{};
};

struct TensorOptions {
  /// A power of two for each new buffer's address to be a multiple of, beyond what its dtype needs; or 0. A
  /// tensor whose offset in the file is not such a multiple costs a copy.
  uint64_t alignment = 0;
  /// It may have no observer.
  LoadOptions load{};
  /// Requests with no destination get parts of a mapping of their shard, made resident: see Buffer::map(). A
  /// tensor is still copied if it isn't aligned there, if its slices aren't one range, or if another
  /// request has some of its bytes, so that each buffer can be written apart. Copies from a mapped
  /// shard go through the page cache.
  bool mapped = false;
};

/// A tensor that has arrived.
struct Tensor {
  size_t request = 0;  ///< Its place in the list of requests.
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;  ///< After slicing.
  /// Its bytes, to keep or free apart from any other tensor's, as the parts of Buffer::split() are. Empty if
  /// the request gave a destination.
  Buffer buffer;
};

}  // namespace weightlift
