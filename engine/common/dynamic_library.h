#pragma once

#include <dlfcn.h>

#include <array>
#include <memory>

namespace weightlift::detail {

// The base of a table of a device library's functions, which are found at run time so that a program starts
// on a machine that lacks the library. Those that the program already has come first.
class DynamicLibrary {
 public:
  // The first function that wasn't found, or null if the table may be used.
  const char* missing() const { return missing_; }
  // Whether that is because the library is absent, and not because it is too old.
  bool absent() const { return missing_ != nullptr && !handle_; }

 protected:
  // The library's file name, and maybe a second one to try.
  explicit DynamicLibrary(const char* name, const char* other_name = nullptr) : names_{name, other_name} {}

  template <typename Function>
  Function find(const char* symbol) {
    void* address = dlsym(RTLD_DEFAULT, symbol);
    for (const char* name : names_) {
      // A driver's threads and exit handlers would not survive its unloading.
      if (address == nullptr && !handle_ && name != nullptr)
        handle_.reset(dlopen(name, RTLD_LAZY | RTLD_NODELETE));
    }
    if (address == nullptr && handle_) address = dlsym(handle_.get(), symbol);
    if (address == nullptr && missing_ == nullptr) missing_ = symbol;
    return reinterpret_cast<Function>(address);
  }

 private:
  struct Closer {
    void operator()(void* handle) const { dlclose(handle); }
  };

  std::array<const char*, 2> names_;
  std::unique_ptr<void, Closer> handle_;
  const char* missing_ = nullptr;
};

}  // namespace weightlift::detail

// Declares a member for a function that a header declares.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WEIGHTLIFT_IMPORT(name) decltype(&::name) name = find<decltype(&::name)>(#name)
