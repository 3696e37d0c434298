// Built as a backend is: C++17, with no exceptions, no RTTI and only the public headers. It loads itself.

#include <cstdio>
#include <cstring>
#include <vector>

#include <weightlift/checkpoint.h>
#include <weightlift/cuda.h>
#include <weightlift/opencl.h>
#include <weightlift/profile.h>
#include <weightlift/sha256.h>
#include <weightlift/weightlift.h>

namespace {

class VectorSink final : public weightlift::Sink {
 public:
  explicit VectorSink(size_t size) : bytes(size) {}
  uint64_t size() const noexcept override { return bytes.size(); }
  void write(Chunk chunk, Done done) noexcept override {
    std::memcpy(&bytes[static_cast<size_t>(chunk.offset)], chunk.data, chunk.size);
    done({});
  }
  std::vector<std::byte> bytes;
};

int fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  return 1;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const auto file = weightlift::File::open(argv[0]);
  if (!file) return fail(file.error().message());
  auto engine = weightlift::Engine::create();
  if (!engine) return fail(engine.error().message());
  const auto loaded = engine->load(*file);
  if (!loaded) return fail(loaded.error().message());
  VectorSink sink(loaded->buffer.size());
  if (const auto report = engine->load(*file, sink); !report) return fail(report.error().message());

  if (std::memcmp(loaded->buffer.data(), "\177ELF", 4) != 0) return fail("that isn't this program");
  if (std::memcmp(loaded->buffer.data(), sink.bytes.data(), sink.bytes.size()) != 0)
    return fail("the loads differ");
  return 0;
}
