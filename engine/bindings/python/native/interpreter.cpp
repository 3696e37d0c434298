#include "interpreter.h"

#include <unistd.h>

#include <cerrno>

namespace weightlift::python {
namespace {

// Which of _errors.py's kinds it is, and the errno that chooses among OSError's subclasses.
std::pair<const char*, int> kind_of(const Error& error) {
  const int number = error.system_errno();
  switch (error.code()) {
    case ErrorCode::NotFound:
      return {"system", number != 0 ? number : ENOENT};
    case ErrorCode::PermissionDenied:
      return {"system", number != 0 ? number : EACCES};
    case ErrorCode::Io:
      return {"system", number != 0 ? number : EIO};
    case ErrorCode::OutOfResources:
      return {number == ENOMEM ? "memory" : "system", number};
    case ErrorCode::InvalidArgument:
      return {number != 0 ? "system" : "value", number};
    case ErrorCode::Truncated:
      return {"cut short", 0};
    case ErrorCode::OutOfRange:
    case ErrorCode::InvalidFormat:
    case ErrorCode::Unsupported:
      return {"value", 0};
    default:
      return {"runtime", 0};
  }
}

// An interpreter that is exiting ends a daemon thread here, by unwinding it, and that would abort in the
// first destructor. Python 3.14 lets such a thread sleep for ever, and so do we.
[[gnu::noinline]] void restore_or_sleep(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

void set_exception(const Error& error) {
  const auto [kind, number] = kind_of(error);
  const nb::object exception =
      nb::module_::import_("weightlift._errors").attr("exception_for")(kind, number, to_str(error.message()));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace

void translate_failures() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const detail::Failure& failure) {
      try {
        set_exception(failure.error());
      } catch (nb::python_error& other) {  // Ctrl-C, say.
        other.restore();
      }
    }
  });
}

void heed_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void wait_for(const Fence& fence) {
  while (fence.state() == FenceState::Active) {
    without_gil([&] { return fence.wait(std::chrono::milliseconds(50)); });
    heed_signals();
  }
}

WithoutGil::~WithoutGil() { restore_or_sleep(state_); }

nb::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::list to_list(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_str(text));
  return list;
}

}  // namespace weightlift::python
