// Prints the file that it is given. Its size, less load_nothing's, is what the core costs a backend.

#include <cstdio>

#include <weightlift/weightlift.h>

int main(int /*argc*/, char** argv) {
  const auto file = weightlift::File::open(argv[1]);
  if (!file) return std::puts(file.error().message());
  auto engine = weightlift::Engine::create();
  if (!engine) return std::puts(engine.error().message());
  const auto loaded = engine->load(*file);
  if (!loaded) return std::puts(loaded.error().message());
  std::fwrite(loaded->buffer.data(), 1, loaded->buffer.size(), stdout);
  return 0;
}
