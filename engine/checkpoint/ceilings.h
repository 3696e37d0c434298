#pragma once

// Each lies far above any real model, and is checked before memory is taken for it.

#include <cstdint>

namespace weightlift::detail::checkpoint {

inline constexpr uint64_t kMostJsonBytes =
    100'000'000;  // The safetensors format's own; an index gets the same.
inline constexpr uint64_t kMostGgufHeaderBytes = 256 << 20;
inline constexpr uint64_t kMostTensors = 2'000'000;
inline constexpr uint64_t kMostMetadataValues = 4'000'000;  // A large vocabulary has about a million.
inline constexpr uint64_t kMostDimensions = 64;
inline constexpr uint64_t kMostNesting = 64;

}  // namespace weightlift::detail::checkpoint
