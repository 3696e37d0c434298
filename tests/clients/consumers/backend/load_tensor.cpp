// Prints the tensors of the checkpoint that it is given.

#include <cstdio>

#include <weightlift/checkpoint.h>
#include <weightlift/sha256.h>

int main(int /*argc*/, char** argv) {
  const auto model = weightlift::Checkpoint::open(argv[1]);
  auto engine = weightlift::Engine::create();
  if (!model || !engine || weightlift::make_sha256_observer(model->shards().front(), "no digest")) return 1;
  const auto loaded = model->load(*engine, *model->select());
  if (!loaded) return 1;
  for (const weightlift::Tensor& tensor : loaded->tensors)
    std::fwrite(tensor.buffer.data(), 1, tensor.buffer.size(), stdout);
  return 0;
}
