#pragma once

#include <ggml-cpp.h>

#include <string>

#include <weightlift/checkpoint.h>

// A checkpoint's keys and tensors as ggml's own reader would give them, but for all its shards at once, and
// without opening a file.
weightlift::Result<gguf_context_ptr> to_gguf_context(const weightlift::Checkpoint& checkpoint);

// Lists `tensor` under `name`.
weightlift::Result<void> add_tensor(gguf_context& context, const std::string& name,
                                    const weightlift::TensorInfo& tensor);
