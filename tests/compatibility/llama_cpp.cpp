// A program that uses every name of the llama.cpp loader, on the model that it is given. Never edit it, but
// to add.

#include <weightlift/llama_cpp.h>

#include "expect.h"

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  llama_backend_init();
  const llama_model_params params = llama_model_default_params();
  llama_model_free(value(weightlift::load_llama_model(argv[1], params)));

  weightlift::Report report;
  weightlift::LlamaOptions options;
  EXPECT(options.memory == weightlift::LlamaMemory::Auto);
  options.memory = weightlift::LlamaMemory::Memfd;
  options.engine.queue = weightlift::Queue::Pool;
  options.report = &report;
  const weightlift::File file = value(weightlift::File::open(argv[1]));
  llama_model_free(value(weightlift::load_llama_model({file}, params, options)));
  EXPECT(report.bytes == file.size());
  EXPECT(is(weightlift::load_llama_model("absent", params, options), weightlift::ErrorCode::NotFound));
  return 0;
}
