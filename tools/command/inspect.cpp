#include <algorithm>
#include <cstdio>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "size.h"
#include "source.h"
#include "text.h"
#include "warnings.h"

namespace weightlift::command {
namespace {

using Values = std::vector<MetadataValue>;

const char* name_of(CheckpointFormat format) {
  return format == CheckpointFormat::Gguf ? "gguf" : "safetensors";
}

void put(const std::string& text) { std::fputs(text.c_str(), stdout); }

// With all but ASCII escaped, so that it is safe on a terminal too.
std::string dump(const nlohmann::json& json) { return json.dump(-1, ' ', true); }
std::string json_text(std::string_view text) { return dump(as_utf8(text)); }

// NOLINTBEGIN(misc-no-recursion): the parser limits the depth.
std::string json_of(const MetadataValue& value) {
  const auto convert = []<typename T>(const T& held) -> std::string {
    if constexpr (std::is_same_v<T, Values>) {
      std::string list = "[";
      for (const MetadataValue& item : held) list.append(list.size() > 1 ? ", " : "").append(json_of(item));
      return list + "]";
    } else if constexpr (std::is_same_v<T, std::string>) {
      return json_text(held);
    } else {
      return dump(held);
    }
  };
  return std::visit(convert, value.value);
}
// NOLINTEND(misc-no-recursion)

std::string summary_of(const MetadataValue& value) {
  constexpr size_t kLongestText = 80;
  if (const auto* text = std::get_if<std::string>(&value.value)) {
    return printable(text->substr(0, kLongestText)) + (text->size() > kLongestText ? "..." : "");
  }
  if (const auto* number = std::get_if<double>(&value.value)) return fmt::format("{:g}", *number);
  std::string json = json_of(value);
  const auto* values = std::get_if<Values>(&value.value);
  return values != nullptr && json.size() > kLongestText ? fmt::format("[{} values]", values->size()) : json;
}

// A line for each key and tensor: a checkpoint may have a million.
void print_json(const Checkpoint& checkpoint) {
  put(fmt::format("{{\n  \"format\": \"{}\",\n  \"metadata\": {{", name_of(checkpoint.format())));
  const char* separator = "";
  for (const auto& [key, value] : checkpoint.metadata())
    put(fmt::format("{}\n    {}: {}", std::exchange(separator, ","), json_text(key), json_of(value)));
  put("\n  },\n  \"tensors\": [");
  separator = "";
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    put(fmt::format(
        R"({}{}{{"name": {}, "dtype": {}, "shape": [{}], "file": {}, "offset": {}, "bytes": {}}})",
        std::exchange(separator, ","), "\n    ", json_text(tensor.name), json_text(tensor.dtype),
        fmt::join(tensor.shape, ", "), json_text(checkpoint.shards()[tensor.shard].name()), tensor.offset,
        tensor.bytes));
  }
  put("\n  ]\n}\n");
}

void print_table(const Checkpoint& checkpoint) {
  constexpr size_t kWidestColumn = 72;
  const auto shape_of = [](const TensorInfo& tensor) {
    return fmt::format("[{}]", fmt::join(tensor.shape, ", "));
  };
  const auto widen = [](size_t& width, const std::string& text) {
    width = std::clamp(text.size(), width, size_t{kWidestColumn});
  };
  uint64_t bytes = 0;
  size_t key_width = 0;
  size_t name_width = 4;
  size_t dtype_width = 5;
  size_t shape_width = 5;
  for (const auto& entry : checkpoint.metadata()) widen(key_width, printable(entry.first));
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    bytes += tensor.bytes;
    widen(name_width, printable(tensor.name));
    widen(dtype_width, printable(tensor.dtype));
    widen(shape_width, shape_of(tensor));
  }
  put(fmt::format("{}: {}, {}, in {}\n", name_of(checkpoint.format()),
                  counted(checkpoint.tensors().size(), "tensor"), format_size(bytes),
                  counted(checkpoint.shards().size(), "file")));
  if (!checkpoint.metadata().empty()) put("\nMetadata\n");
  for (const auto& [key, value] : checkpoint.metadata())
    put(fmt::format("  {:<{}}  {}\n", printable(key), key_width, summary_of(value)));

  const auto put_row = [&](std::string_view name, std::string_view dtype, const std::string& shape,
                           const std::string& offset, const std::string& size) {
    put(fmt::format("  {:<{}}  {:<{}}  {:<{}}  {:>12}  {:>12}\n", printable(name), name_width,
                    printable(dtype), dtype_width, shape, shape_width, offset, size));
  };
  size_t shard = SIZE_MAX;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (std::exchange(shard, tensor.shard) != tensor.shard) {
      put(fmt::format("\n{}\n", printable(checkpoint.shards()[shard].name())));
      put_row("name", "dtype", "shape", "offset", "bytes");
    }
    put_row(tensor.name, tensor.dtype, shape_of(tensor), std::to_string(tensor.offset),
            std::to_string(tensor.bytes));
  }
}

Result<Checkpoint> open_to_inspect(const std::string& name, const std::string& variant) {
  if (!is_descriptor(name)) return Checkpoint::open_variant(name, variant);
  const Result<Source> source = open_source(name, Cache::Buffered);
  if (!source) return source.error();
  return Checkpoint::from_shards({source->file});
}

}  // namespace

Result<void> run_inspect(const InspectArguments& arguments) {
  const Result<Checkpoint> checkpoint = open_to_inspect(arguments.source, arguments.variant);
  if (!checkpoint) return checkpoint.error();
  warn_of(*checkpoint);
  arguments.json ? print_json(*checkpoint) : print_table(*checkpoint);
  return {};
}

}  // namespace weightlift::command
