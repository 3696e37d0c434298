#pragma once

#include "prefix.h"

namespace weightlift::detail::checkpoint {

enum class FileKind { Safetensors, Gguf, Json, Other };

// What a file's first bytes say that it is.
FileKind sniff(Prefix& file);

// For a file that is no shard: says what it looks like instead, and what to do.
[[noreturn]] void refuse_impostor(Prefix& file);

}  // namespace weightlift::detail::checkpoint
