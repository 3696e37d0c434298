#pragma once

// For the C++ programs here. Like them, it is only ever added to.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

#include <weightlift/result.h>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

inline void expect(bool holds, const char* text) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", text);
  std::abort();
}

template <typename T>
T value(weightlift::Result<T> result) {
  expect(result.ok(), result ? "" : result.error().message());
  return *std::move(result);
}

template <typename T>
bool is(const weightlift::Result<T>& result, weightlift::ErrorCode code) {
  return !result && result.error().code() == code;
}

inline std::string text(const void* data, size_t size) { return {static_cast<const char*>(data), size}; }

inline void write_file(const char* path, const std::string& content) {
  EXPECT(std::ofstream(path) << content << std::flush);
}
