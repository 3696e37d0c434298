#pragma once

#include <ggml-cpp.h>
#include <llama-cpp.h>

#include <weightlift/checkpoint.h>

struct LoadedModel {
  gguf_context_ptr metadata;  // llama.cpp only borrows it.
  llama_model_ptr model;
  size_t tensors_in_batch = 0;
  size_t tensors_streamed = 0;
};

// In place of llama_model_load_from_file: llama.cpp makes the buffers, and weightlift fills them. It refuses
// any architecture but a dense "llama", since no other has been compared with the stock loader.
weightlift::Result<LoadedModel> load_model(weightlift::Engine& engine,
                                           const weightlift::Checkpoint& checkpoint,
                                           const llama_model_params& params);
