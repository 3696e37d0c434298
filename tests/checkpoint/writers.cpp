#include "checkpoint/writers.h"

namespace weightlift::testing {
namespace {

std::string little(uint64_t value, size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

// Appends a tensor's bytes to `body`.
Bytes add_data(std::string& body, size_t size, size_t seed) {
  const Bytes bytes = random_bytes(size, static_cast<unsigned>(seed));
  body.append(reinterpret_cast<const char*>(bytes.data()), size);
  return bytes;
}

}  // namespace

Model Model::safetensors(const std::vector<Written>& tensors, size_t misalignment, unsigned seed) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string body;
  std::vector<Bytes> data;
  for (const Written& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":[)";
    for (const uint64_t length : tensor.shape)
      header += (header.back() == '[' ? "" : ",") + std::to_string(length);
    header += R"(],"data_offsets":[)" + std::to_string(body.size()) + "," +
              std::to_string(body.size() + tensor.bytes) + "]}";
    data.push_back(add_data(body, tensor.bytes, seed + data.size()));
  }
  header += '}';
  while ((8 + header.size()) % 64 != misalignment) header += ' ';
  return {std::move(data), little(header.size(), 8) + header + body};
}

Model Model::gguf(const std::vector<Written>& tensors) {
  const auto pad = [](std::string& text) { text.resize((text.size() + 31) / 32 * 32); };
  std::string header = "GGUF" + little(3, 4) + little(tensors.size(), 8) + little(0, 8);
  std::string body;
  std::vector<Bytes> data;
  for (const Written& tensor : tensors) {
    header += little(tensor.name.size(), 8) + tensor.name + little(tensor.shape.size(), 4);
    for (size_t i = tensor.shape.size(); i-- > 0;) header += little(tensor.shape[i], 8);
    header += little(std::stoull(tensor.dtype), 4) + little(body.size(), 8);
    data.push_back(add_data(body, tensor.bytes, data.size()));
    pad(body);
  }
  pad(header);
  return {std::move(data), header + body};
}

}  // namespace weightlift::testing
