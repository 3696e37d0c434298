// Files, and what a checkpoint says of itself.

#include <fcntl.h>
#include <linux/memfd.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include <weightlift/checkpoint.h>

#include "interpreter.h"

namespace weightlift::python {
namespace {

std::string_view view_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

int or_raise(long fd) {
  if (fd >= 0) return static_cast<int>(fd);
  PyErr_SetFromErrno(PyExc_OSError);
  throw nb::python_error();
}

// With a copy of the descriptor, so that the caller may close theirs.
File file_from_descriptor(int fd) {
  UniqueFd copy(or_raise(fcntl(fd, F_DUPFD_CLOEXEC, 0)));
  return or_throw(without_gil([&] { return File::adopt(std::move(copy)); }));
}

nb::bytes read_bytes(const File& file, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  or_throw(without_gil([&] { return file.read(offset, bytes.data(), size); }));
  return nb::bytes(bytes.data(), size);
}

// By samples, since counting every page of a large file takes longer than opening it.
bool seems_all_cached(const File& file) {
  const uint64_t samples = std::min<uint64_t>(file.size() / (4 << 20) + 1, 32);
  const WithoutGil released;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const Result<File> byte = file.slice(file.size() / (2 * samples) * (2 * sample + 1), 1);
    const Result<uint64_t> cached = byte ? byte->cached_bytes() : uint64_t{0};
    if (!cached || *cached == 0) return false;
  }
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): only as deep as the parser allows.
nb::object value_to_python(const MetadataValue& value) {
  if (const auto* text = std::get_if<std::string>(&value.value)) return to_str(*text);
  if (const auto* flag = std::get_if<bool>(&value.value)) return nb::bool_(*flag);
  if (const auto* number = std::get_if<int64_t>(&value.value)) return nb::int_(*number);
  if (const auto* number = std::get_if<uint64_t>(&value.value)) return nb::int_(*number);
  if (const auto* number = std::get_if<double>(&value.value)) return nb::float_(*number);
  nb::list elements;
  for (const MetadataValue& element : std::get<std::vector<MetadataValue>>(value.value))
    elements.append(value_to_python(element));
  return elements;
}

nb::object metadata_of(const Checkpoint& checkpoint) {
  if (!checkpoint.has_metadata()) return nb::none();
  nb::dict metadata;
  for (const auto& [key, value] : checkpoint.metadata()) metadata[to_str(key)] = value_to_python(value);
  return metadata;
}

nb::list tensors_of(const Checkpoint& checkpoint) {
  nb::list tensors;
  for (const TensorInfo& tensor : checkpoint.tensors())
    tensors.append(nb::make_tuple(to_str(tensor.name), to_str(tensor.dtype), tensor.shape, tensor.shard,
                                  tensor.offset, tensor.bytes));
  return tensors;
}

}  // namespace

void add_checkpoint(nb::module_& module) {
  // conda's Python has no os.memfd_create.
  module.def("make_memfd", [] { return or_raise(syscall(SYS_memfd_create, "weightlift", MFD_CLOEXEC)); });

  module.def("is_on_fuse", [](const nb::bytes& path) {
    constexpr int kFuseMagic = 0x65735546;  // Older headers lack it.
    struct statfs status{};
    return without_gil([&, name = path.c_str()] { return statfs(name, &status); }) == 0 &&
           status.f_type == kFuseMagic;
  });

  nb::class_<File>(module, "File")
      .def_static("open",
                  [](const nb::bytes& path) {
                    return or_throw(without_gil([name = view_of(path)] { return File::open(name); }));
                  })
      .def_static(
          "open_among_many",
          [](const nb::bytes& path) {
            return or_throw(without_gil([name = view_of(path)] { return File::open_among_many(name); }));
          })
      .def_static("from_descriptor", file_from_descriptor)
      .def("name", [](const File& file) { return to_str(file.name()); })
      .def("size", &File::size)
      .def("alignment", &File::alignment)
      .def("seems_cached", seems_all_cached)
      .def("read", read_bytes);

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static("open",
                  [](const nb::bytes& path, const nb::bytes& variant) {
                    return or_throw(without_gil([name = view_of(path), which = view_of(variant)] {
                      return Checkpoint::open_variant(name, which);
                    }));
                  })
      .def_static("from_file",
                  [](const File& file) {
                    return or_throw(without_gil([&] { return Checkpoint::from_shards({file}); }));
                  })
      .def("is_gguf",
           [](const Checkpoint& checkpoint) { return checkpoint.format() == CheckpointFormat::Gguf; })
      .def("shards", [](const Checkpoint& checkpoint) { return checkpoint.shards(); })
      .def("warnings", [](const Checkpoint& checkpoint) { return to_list(checkpoint.warnings()); })
      .def("metadata", metadata_of)
      .def("tensors", tensors_of);
}

}  // namespace weightlift::python
