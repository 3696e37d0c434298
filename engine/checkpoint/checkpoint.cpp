#include <fnmatch.h>

#include <algorithm>

#include <weightlift/checkpoint.h>

#include "checkpoint/contents.h"
#include "checkpoint/locate/headers.h"
#include "checkpoint/locate/model.h"
#include "checkpoint/refusal.h"

namespace weightlift {

using detail::result_of;
using detail::checkpoint::Contents;

Checkpoint::Checkpoint(std::shared_ptr<const Contents> contents) noexcept : contents_(std::move(contents)) {}

Result<Checkpoint> Checkpoint::open(std::string_view path) noexcept { return open_variant(path, {}); }

Result<Checkpoint> Checkpoint::open_variant(std::string_view path, std::string_view variant) noexcept {
  return result_of([&] { return Checkpoint(detail::checkpoint::read_model(path, variant)); });
}

Result<Checkpoint> Checkpoint::from_shards(const std::vector<File>& shards) noexcept {
  if (shards.empty())
    return Error(ErrorCode::InvalidArgument, "the list of shards is empty: give at least one");
  return result_of([&] {
    const auto scan = [&](size_t i) {
      return detail::checkpoint::Scanned::from(detail::checkpoint::Prefix(shards[i]));
    };
    return Checkpoint(Contents::join(detail::checkpoint::read_headers(shards.size(), scan)));
  });
}

CheckpointFormat Checkpoint::format() const noexcept { return contents_->format; }
const std::vector<File>& Checkpoint::shards() const noexcept { return contents_->files; }
const std::vector<TensorInfo>& Checkpoint::tensors() const noexcept { return contents_->tensors; }
const Metadata& Checkpoint::metadata() const noexcept { return contents_->metadata; }
bool Checkpoint::has_metadata() const noexcept { return contents_->has_metadata; }
const std::vector<std::string>& Checkpoint::warnings() const noexcept { return contents_->warnings; }

const TensorInfo* Checkpoint::find(std::string_view name) const noexcept { return contents_->find(name); }

Result<std::vector<TensorRequest>> Checkpoint::select(std::string_view pattern) const noexcept {
  return result_of([&] {
    const std::string glob(pattern);
    if (glob != "*" && find(pattern) != nullptr) return std::vector<TensorRequest>{{glob}};
    std::vector<TensorRequest> requests;
    for (const TensorInfo& tensor : tensors()) {
      std::string name = tensor.name;
      std::replace(name.begin(), name.end(), '\0', '\1');  // fnmatch would stop there.
      if (glob == "*" || fnmatch(glob.c_str(), name.c_str(), 0) == 0) requests.push_back({tensor.name});
    }
    return requests;
  });
}

}  // namespace weightlift
