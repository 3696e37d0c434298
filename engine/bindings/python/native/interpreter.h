#pragma once

// How C++ calls meet the interpreter: its lock, its exceptions and its strings.

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <weightlift/result.h>

namespace weightlift::python {

namespace nb = nanobind;

// Raises the usual Python exception for `error`. It needs the GIL.
[[noreturn]] void raise(const Error& error);

template <typename T>
T take(Result<T> result) {
  if (!result) raise(result.error());
  return std::move(*result);
}

// Lets other threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <typename Body>
auto without_gil(const Body& body) {
  const WithoutGil released;
  return body();
}

// A file's text need not be UTF-8. As with os.fsdecode, other bytes become surrogates, and come back whole.
nb::str to_str(std::string_view text);
std::string from_str(const nb::str& text);
nb::list to_list(const std::vector<std::string>& texts);

// Each file's part of the module.
void add_memory(nb::module_& module);
void add_checkpoint(nb::module_& module);
void add_loads(nb::module_& module);

}  // namespace weightlift::python
