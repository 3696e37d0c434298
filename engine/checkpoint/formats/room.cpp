#include "checkpoint/formats/room.h"

#include <algorithm>
#include <map>

#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {
namespace {

// Forks keep scales before each row, or after the whole tensor. The largest that are known have 32 bytes.
constexpr double kMostBytesInARowsHeader = 64;
constexpr double kMostBytesInATensorsHeader = 256;
// The blocks of every quantised type make up a whole number of bytes for this many elements.
constexpr uint64_t kElementsInWholeBlocks = 256;

enum class Fit { Exact, TooLittleRoom, TooMuchRoom, CutsBlocks };

// A tensor that has elements.
struct Placed {
  uint64_t columns() const { return tensor->shape.empty() ? 1 : tensor->shape.back(); }

  TensorInfo* tensor;
  uint64_t elements;
  uint64_t room;
  bool is_last;  // So its room is wrong if the file is cut short, or has something after it.
  Fit fit = Fit::Exact;
};

// The tensors that have one type's number.
struct OfType {
  bool is_quantised() const { return dtype != nullptr && dtype->block_elements > 1; }
  const Placed* first_misfit() const {
    const auto found = std::find_if(tensors.begin(), tensors.end(),
                                    [](const Placed& each) { return each.fit != Fit::Exact; });
    return found != tensors.end() ? &*found : nullptr;
  }

  const Dtype* dtype = nullptr;
  std::vector<Placed> tensors;
};

class Sizer {
 public:
  Sizer(Header& header, std::span<const StatedType> types, const Prefix& file, uint64_t data_start,
        uint64_t alignment)
      : header_(header), file_(file), data_start_(data_start), alignment_(alignment) {
    std::vector<uint64_t> starts;
    starts.reserve(types.size());
    for (const TensorInfo& tensor : header.tensors) starts.push_back(tensor.offset);
    std::sort(starts.begin(), starts.end());
    const uint64_t data_bytes = file.file_size() - std::min(file.file_size(), data_start);
    for (size_t i = 0; i < types.size(); ++i) {
      TensorInfo& tensor = header.tensors[i];
      const auto [number, dtype] = types[i];
      tensor.dtype = dtype != nullptr ? std::string(dtype->name) : name_for_unknown(number);
      const auto next = std::upper_bound(starts.begin(), starts.end(), tensor.offset);
      const bool is_last = next == starts.end();
      Placed placed{&tensor, count_elements(file, tensor),
                    (is_last ? std::max(data_bytes, tensor.offset) : *next) - tensor.offset, is_last};
      if (placed.elements == 0) continue;
      if (dtype != nullptr) measure(placed, *dtype);
      by_type_[number].dtype = dtype;
      by_type_[number].tensors.push_back(placed);
    }
    for (auto& [number, type] : by_type_) {
      if (type.is_quantised() && is_lone_and_filled_by_larger_blocks(type))
        type.tensors.front().fit = Fit::TooMuchRoom;
    }
  }

  void size_all() {
    const bool is_irregular = std::any_of(by_type_.begin(), by_type_.end(), [&](const auto& type) {
      return shows_a_gap_or_overlap(type.second);
    });
    bool has_named_unknown_type = false;
    for (auto& [number, type] : by_type_) {
      const Placed* misfit = nullptr;
      if (const Dtype* dtype = type.dtype) {
        if (!type.is_quantised()) continue;
        misfit = type.first_misfit();
        if (misfit == nullptr) continue;
        if (is_irregular || !all_misfit_alike(type)) refuse_misfit(*misfit, *dtype);
      }
      give_room(type, name_for_unknown(number));
      if (misfit != nullptr || !std::exchange(has_named_unknown_type, true)) warn_of(type, number);
    }
    for (const auto& [number, type] : by_type_) check_lone_last_tensor(type);
  }

 private:
  static std::string name_for_unknown(uint32_t number) { return fmt::format("TYPE_{}", number); }

  // The last tensor passes as Exact, since the file may have been cut or added to.
  void measure(Placed& placed, const Dtype& dtype) const {
    const uint64_t bytes = placed.tensor->bytes = count_bytes(file_, *placed.tensor, dtype);
    if (placed.columns() % dtype.block_elements != 0) {
      placed.fit = Fit::CutsBlocks;
    } else if (!placed.is_last && !fills_its_room(placed)) {
      placed.fit = placed.room < bytes ? Fit::TooLittleRoom : Fit::TooMuchRoom;
    }
  }

  bool fills_its_room(const Placed& placed) const {
    return placed.room >= placed.tensor->bytes && placed.room - placed.tensor->bytes < alignment_;
  }

  // Whether the last tensor has no other of its type to go by, and ends with the file just as one with
  // clearly larger blocks would. It must be large enough to make chance unlikely.
  bool is_lone_and_filled_by_larger_blocks(const OfType& type) const {
    const Placed& last = type.tensors.front();
    const uint64_t units = last.elements / kElementsInWholeBlocks;
    return type.tensors.size() == 1 && last.is_last && last.fit == Fit::Exact && units / 16 >= alignment_ &&
           last.room % units < alignment_ && last.room / units >= last.tensor->bytes / units + 4;
  }

  // In a type whose sizes are beyond doubt. Then the file's offsets don't tell the sizes of other tensors.
  bool shows_a_gap_or_overlap(const OfType& type) const {
    if (type.dtype == nullptr) return false;
    if (type.first_misfit() != nullptr) return !type.is_quantised();
    return std::any_of(type.tensors.begin(), type.tensors.end(), [&](const Placed& each) {
      return each.room - std::min(each.room, each.tensor->bytes) >= alignment_;
    });
  }

  // Other blocks change every tensor of the type in the same way, though padding can hide that in a small
  // one. A wrong offset gives one tensor too much room and its neighbour too little.
  bool all_misfit_alike(const OfType& type) const {
    uint64_t fewest_elements = UINT64_MAX;
    bool too_little = false;
    bool too_much = false;
    for (const Placed& each : type.tensors) {
      too_little |= each.fit == Fit::TooLittleRoom;
      too_much |= each.fit == Fit::TooMuchRoom;
      if (each.fit == Fit::TooLittleRoom || each.fit == Fit::TooMuchRoom)
        fewest_elements = std::min(fewest_elements, each.elements);
    }
    const auto contradicts = [&](const Placed& each) {
      return each.fit == Fit::Exact && fills_its_room(each) && each.elements >= fewest_elements;
    };
    return !(too_little && too_much) && std::none_of(type.tensors.begin(), type.tensors.end(), contradicts);
  }

  [[noreturn]] void refuse_misfit(const Placed& misfit, const Dtype& dtype) const {
    refuse(
        ErrorCode::InvalidFormat,
        "'{}' can't be read safely, because the tensor {} {}: if a fork of ggml wrote it, load it with that "
        "fork or as plain bytes, and otherwise download it again",
        file_.name(), quote(misfit.tensor->name),
        misfit.fit == Fit::CutsBlocks
            ? fmt::format("has rows that aren't whole {} blocks of {}", dtype.name, dtype.block_elements)
            : fmt::format("takes up {} bytes, and its shape of {} needs {}", misfit.room, dtype.name,
                          misfit.tensor->bytes));
  }

  // Whether the last tensor is whole can only be estimated. It needs a bit for each element, and as many as
  // others of its type have, less what their padding and headers may account for.
  double least_bytes(const Placed& last, const OfType& type) const {
    double highest_floor = 0;  // These are bytes for each element.
    double lowest_ceiling = 0x1p64;
    for (const Placed& peer : type.tensors) {
      if (peer.is_last) continue;
      const auto elements = static_cast<double>(peer.elements);
      const auto room = static_cast<double>(peer.room);
      const double rows = elements / static_cast<double>(peer.columns());
      const double overhead = static_cast<double>(alignment_) +
                              (last.elements > peer.elements ? kMostBytesInATensorsHeader : 0) +
                              (last.columns() > peer.columns() ? kMostBytesInARowsHeader * rows : 0);
      highest_floor = std::max(highest_floor, (room - overhead) / elements);
      lowest_ceiling = std::min(lowest_ceiling, room / elements);
    }
    return std::max(std::min(highest_floor, lowest_ceiling), 1.0 / 8) * static_cast<double>(last.elements);
  }

  void give_room(OfType& type, const std::string& name) const {
    const Placed* last = nullptr;
    for (const Placed& each : type.tensors) {
      each.tensor->dtype = name;
      each.tensor->bytes = each.room;
      if (each.is_last) last = &each;
    }
    if (last == nullptr) return;
    const auto bytes = static_cast<uint64_t>(std::clamp(least_bytes(*last, type), 1.0, 0x1p62));
    const uint64_t needed =
        data_start_ + std::min<uint64_t>(last->tensor->offset, uint64_t{1} << 62U) + bytes;
    if (needed > file_.file_size())
      refuse_cut_short(file_.name(), file_.file_size(), needed, /*at_least=*/true);
  }

  void warn_of(const OfType& type, uint32_t number) {
    const bool ends_unsized = std::any_of(by_type_.begin(), by_type_.end(), [&](const auto& each) {
      return (&each.second == &type || each.second.dtype == nullptr) &&
             std::any_of(each.second.tensors.begin(), each.second.tensors.end(),
                         [](const Placed& placed) { return placed.is_last; });
    });
    header_.warnings.push_back(fmt::format(
        "'{}' has tensors {} {}: their sizes come from the offsets, and include any padding{}.", file_.name(),
        type.dtype == nullptr
            ? "of a type that is unknown here, such as"
            : fmt::format("with the number of {} and other blocks, as from a fork of ggml, so they are",
                          type.dtype->name),
        name_for_unknown(number), ends_unsized ? ", so a few bytes missing at the end would not show" : ""));
  }

  // With no other tensor of its type to go by, smaller blocks look just like a download that has stopped.
  void check_lone_last_tensor(const OfType& type) const {
    if (!type.is_quantised() || type.tensors.size() != 1) return;
    const Placed& last = type.tensors.front();
    if (last.room >= last.tensor->bytes || last.room < last.elements / 8 || last.room == 0) return;
    refuse(ErrorCode::Truncated,
           "'{}' has {} bytes for its last tensor, {}, which as {} needs {}: finish the download; if it is "
           "whole, a fork of ggml wrote it with smaller blocks, so load it with that fork or as plain bytes",
           file_.name(), last.room, quote(last.tensor->name), type.dtype->name, last.tensor->bytes);
  }

  Header& header_;
  const Prefix& file_;
  uint64_t data_start_;
  uint64_t alignment_;
  std::map<uint32_t, OfType> by_type_;
};

}  // namespace

void size_tensors(Header& header, std::span<const StatedType> types, const Prefix& file, uint64_t data_start,
                  uint64_t alignment) {
  Sizer(header, types, file, data_start, alignment).size_all();
}

}  // namespace weightlift::detail::checkpoint
