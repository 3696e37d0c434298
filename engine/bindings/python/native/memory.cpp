// A Buffer as a writable Python buffer, which tensors are made from and keep alive.

#include <array>

#include <weightlift/buffer.h>

#include "interpreter.h"

namespace weightlift::python {
namespace {

int export_memory(PyObject* self, Py_buffer* view, int flags) {
  Buffer& buffer = *nb::inst_ptr<Buffer>(self);
  return PyBuffer_FillInfo(view, self, buffer.data(), static_cast<Py_ssize_t>(buffer.size()), /*readonly=*/0,
                           flags);
}

}  // namespace

void add_memory(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_memory)}, {0, nullptr}}};
  nb::class_<Buffer>(module, "Memory", nb::type_slots(slots.data()))
      .def("__init__", [](Buffer* self, uint64_t size) { new (self) Buffer(take(Buffer::allocate(size))); })
      .def("__len__", &Buffer::size);
}

}  // namespace weightlift::python
