// Memory that tensors are made from, and whether there is room for more.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include <weightlift/file.h>

#include "arena.h"
#include "common/memory_check.h"
#include "interpreter.h"

namespace weightlift::python {
namespace {

int export_memory(PyObject* self, Py_buffer* view, int flags) {
  const std::span<std::byte> buffer = nb::inst_ptr<Memory>(self)->bytes();
  return PyBuffer_FillInfo(view, self, buffer.data(), static_cast<Py_ssize_t>(buffer.size()), /*readonly=*/0,
                           flags);
}

// What has too little memory to load `size` bytes, and how much it has.
std::optional<std::pair<const char*, uint64_t>> shortage_for(uint64_t size) {
  if (const auto cgroup = detail::cgroup_too_small_for(size)) return {{"this cgroup", cgroup->room}};
  if (const auto room = detail::machine_too_small_for(size)) return {{"this machine", *room}};
  return std::nullopt;
}

}  // namespace

void add_memory(nb::module_& module) {
  module.def("shortage_for", shortage_for);
  module.def("memory_room", detail::memory_room);
  module.def("advise_huge_pages", [](uintptr_t address, size_t size) {
    const auto lead = static_cast<size_t>(address % static_cast<uintptr_t>(getpagesize()));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as integers.
    without_gil([&] { madvise(reinterpret_cast<void*>(address - lead), lead + size, MADV_HUGEPAGE); });
  });
  module.def("map_file", [](const File& file) {
    return Memory(or_throw(without_gil([&] { return Buffer::map(file); })));
  });
  const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_memory)}, {0, nullptr}}};
  nb::class_<Memory>(module, "Memory", nb::type_slots(slots.data()), nb::is_weak_referenceable())
      .def("leave_mapping", &Memory::leave_mapping)
      .def("__init__",
           [](Memory* self, uint64_t size) { new (self) Memory(or_throw(Buffer::allocate(size))); })
      .def("__len__", [](Memory& memory) { return memory.bytes().size(); });
}

}  // namespace weightlift::python
