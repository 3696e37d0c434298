#pragma once

#include <string>

#include "support/fixtures.h"

namespace weightlift::testing {

// Moves this process into a mount namespace of its own, so that its mounts go with it however it ends.
bool can_mount();

#define SKIP_WITHOUT_MOUNTS() \
  if (!::weightlift::testing::can_mount()) GTEST_SKIP() << "mounting needs root"

// A scratch folder that holds an empty "mnt". It unmounts that, and removes the rest.
class MountFolder {
 public:
  MountFolder();
  MountFolder(const MountFolder&) = delete;
  MountFolder& operator=(const MountFolder&) = delete;
  ~MountFolder();

  std::string path(const std::string& name) const { return path_ + "/" + name; }

  // Runs shell commands in it, up to the first that fails.
  bool run(const std::string& commands) const;

 private:
  std::string path_;
};

}  // namespace weightlift::testing
