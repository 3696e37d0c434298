#pragma once

#include <cstdlib>

#include "checkpoint/formats/format.h"
#include "checkpoint/refusal.h"

namespace weightlift::detail::checkpoint {

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline std::string as_string(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Any bytes are either refused for a cause, or give what a Header promises.
inline void check_header(const std::string& content) {
  const Result<Header> header = result_of([&] { return Scanned::from(Prefix("fuzzed", content)).parse(); });
  if (!header)
    return require(header.error().code() == ErrorCode::InvalidFormat ||
                   header.error().code() == ErrorCode::Truncated);
  uint64_t taken = 0;
  for (const TensorInfo& tensor : header->tensors) {
    require(tensor.offset <= content.size() && tensor.bytes <= content.size() - tensor.offset);
    if (tensor.bytes == 0) continue;
    require(tensor.offset >= taken);
    taken = tensor.offset + tensor.bytes;
  }
}

}  // namespace weightlift::detail::checkpoint
