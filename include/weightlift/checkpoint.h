#pragma once

// Link weightlift::checkpoint.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <weightlift/engine.h>
#include <weightlift/export.h>
#include <weightlift/file.h>
#include <weightlift/layout.h>
#include <weightlift/result.h>
#include <weightlift/tensor.h>
#include <weightlift/tensor_load.h>

namespace weightlift {

namespace detail::checkpoint {
struct Contents;
}  // namespace detail::checkpoint

/// Later releases may add formats at the end.
enum class CheckpointFormat { Safetensors = 1, Gguf };

/// The types that GGUF stores, with its numbers.
enum class MetadataType : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

/// For safetensors, always a string. Numbers are widened, and keep their signedness.
struct MetadataValue {  // NOLINT(misc-no-recursion)
  std::variant<std::string, bool, int64_t, uint64_t, double, std::vector<MetadataValue>> value;
  /// What the file stores it as.
  MetadataType type = MetadataType::String;
  /// For an Array, even an empty one, the same of its elements.
  MetadataType element_type = MetadataType::String;
};
using Metadata = std::map<std::string, MetadataValue, std::less<>>;

/// Where tensors go in one allocation of `size` bytes at a multiple of `alignment`.
struct TensorLayout {
  std::vector<Extent> extents;  ///< One for each request.
  uint64_t size = 0;
  uint64_t alignment = 1;
};

struct LoadedTensors {
  std::vector<Tensor> tensors;  ///< One for each request.
  Report report;
};

/// A model's tensors, in one file or in shards. Opening reads only headers, and checks every shard and
/// extent. Cheap to copy, safe to share between threads, and its Files live while a copy or a load uses
/// them. References from it are valid while a copy lives.
class WEIGHTLIFT_EXPORT Checkpoint {
 public:
  /// A safetensors or GGUF file, or a safetensors index, known by its content; any part of a split GGUF; or a
  /// model's folder. One safetensors shard, named by itself, is opened alone. Of several models in a folder,
  /// it opens the one that transformers or diffusers would. Its files are opened as by
  /// File::open_among_many().
  static Result<Checkpoint> open(std::string_view path) noexcept;

  /// Another of a folder's models: one with `variant` in its name ("fp16", "Q4_K_M", "consolidated"), or as
  /// its file's or its subfolder's name. With an empty variant, this is open().
  static Result<Checkpoint> open_variant(std::string_view path, std::string_view variant) noexcept;

  /// All of a model's shards, or its one file. It opens nothing, so descriptors and windows will do. As
  /// open() does, it reads several headers at a time, on threads that end before it returns.
  static Result<Checkpoint> from_shards(const std::vector<File>& shards) noexcept;

  // Moving copies, so that no Checkpoint is ever empty.
  Checkpoint(const Checkpoint&) noexcept = default;
  Checkpoint& operator=(const Checkpoint&) noexcept = default;
  ~Checkpoint() = default;

  CheckpointFormat format() const noexcept;
  /// GGUF's by their number, an index's by name, and others as given.
  const std::vector<File>& shards() const noexcept;
  /// By shard and offset.
  const std::vector<TensorInfo>& tensors() const noexcept;
  /// Null if there is none.
  const TensorInfo* find(std::string_view name) const noexcept;
  /// Of all the shards. Where they differ, the first counts.
  const Metadata& metadata() const noexcept;
  /// False for safetensors with no __metadata__, which their own reader tells from an empty one.
  bool has_metadata() const noexcept;
  /// A sentence for each oddity that didn't stop it, such as bytes after the last tensor. For people, like
  /// Error::message(), and to be escaped as that is.
  const std::vector<std::string>& warnings() const noexcept;

  /// A request for the tensor of that very name, or else for each whose name matches it as a shell pattern
  /// (`*`, `?`, `[...]`), in the order of tensors(). There may be none.
  Result<std::vector<TensorRequest>> select(std::string_view pattern = "*") const noexcept;

  /// Loads the requests as one batch, and waits. Those with no destination share one new allocation, laid out
  /// so that they are read in place. All are checked before any is read.
  Result<LoadedTensors> load(Engine& engine, const std::vector<TensorRequest>& requests,
                             const TensorOptions& options = {}) const noexcept;

  /// The same, returning at once.
  Result<TensorLoad> submit(Engine& engine, const std::vector<TensorRequest>& requests,
                            const TensorOptions& options = {}) const noexcept;

  /// Starts reading ahead, for requests with no destination. Tensors that haven't been handed over take
  /// `budget_bytes` at most; a larger one is read alone, when it is asked for. Don't move or destroy `engine`
  /// while the stream lives.
  Result<TensorStream> stream(Engine& engine, const std::vector<TensorRequest>& requests,
                              uint64_t budget_bytes, const TensorOptions& options = {}) const noexcept;

  /// The layout that load() would give requests that have no destination yet, for memory of your own: a
  /// dma-buf, or one allocation on a GPU. `alignment` is as in TensorOptions.
  Result<TensorLayout> lay_out(const std::vector<TensorRequest>& requests,
                               uint64_t alignment = 0) const noexcept;

 private:
  WEIGHTLIFT_HIDDEN explicit Checkpoint(
      std::shared_ptr<const detail::checkpoint::Contents> contents) noexcept;

  std::shared_ptr<const detail::checkpoint::Contents> contents_;
};

}  // namespace weightlift
