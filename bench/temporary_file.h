#pragma once

#include <cstdint>
#include <string>

#include <weightlift/unique_fd.h>

namespace weightlift::bench {

// A file of random bytes in a folder. It has no name there, so it goes away however the process ends.
class TemporaryFile {
 public:
  TemporaryFile(std::string folder, uint64_t size);

  void grow_to(uint64_t size);

  // Valid in child processes too.
  std::string path() const;

 private:
  std::string folder_;
  UniqueFd fd_;
  uint64_t size_ = 0;
};

}  // namespace weightlift::bench
