#include "system/mount.h"

#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <stdexcept>

namespace weightlift::testing {

bool can_mount() {
  static const bool can =
      unshare(CLONE_NEWNS) == 0 && mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
  return can;
}

MountFolder::MountFolder() : path_(scratch_folder() + "/mount-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("can't make " + path_);
  std::filesystem::create_directory(path("mnt"));
}

MountFolder::~MountFolder() {
  while (umount2(path("mnt").c_str(), MNT_DETACH) == 0) {
  }
  std::error_code error;
  std::filesystem::remove_all(path_, error);
  EXPECT_FALSE(error) << path_ << " is left";
}

bool MountFolder::run(const std::string& commands) const {
  const std::string script =
      "set -e; PATH=$PATH:/usr/sbin:/sbin; cd '" + path_ + "'; exec >/dev/null; " + commands;
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): one thread runs the tests' recipes.
  return std::system(script.c_str()) == 0;
}

}  // namespace weightlift::testing
