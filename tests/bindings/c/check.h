#pragma once

/* A C program's checks. The first that fails ends it. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weightlift/c.h>

#define CHECK(condition) check((condition) ? 1 : 0, #condition, __FILE__, __LINE__)
#define OK(call) check_error(call, WEIGHTLIFT_OK, "", __FILE__, __LINE__)
/* The call fails with that code, and a message that holds `words`. */
#define FAILS(call, code, words) check_error(call, WEIGHTLIFT_ERROR_##code, words, __FILE__, __LINE__)

static inline void check(int passed, const char* text, const char* file, int line) {
  if (passed) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, text);
  abort();
}

static inline void check_error(weightlift_error* error, int32_t code, const char* words, const char* file,
                               int line) {
  const char* message = weightlift_error_message(error);
  check(weightlift_error_code(error) == code && strstr(message, words) != NULL,
        error ? message : "it succeeded", file, line);
  weightlift_error_destroy(error);
}

static inline void write_file(const char* path, const void* data, size_t size) {
  FILE* file = fopen(path, "wb");
  CHECK(file != NULL);
  CHECK(fwrite(data, 1, size, file) == size);
  CHECK(fclose(file) == 0);
}
