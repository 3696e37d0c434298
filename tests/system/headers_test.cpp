// How a model's headers are read, as seen by the daemons of real FUSE mounts.

#include <unistd.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include <fmt/format.h>
#include <weightlift/checkpoint.h>

#include "system/faulty_fuse.h"

namespace weightlift::testing {
namespace {

// A folder of links, each to a shard on a mount of its own.
class Headers : public ::testing::Test {
 protected:
  static constexpr size_t kShards = 4;

  void SetUp() override {
    SKIP_WITHOUT_MOUNTS();
    if (access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "there is no /dev/fuse";
    std::filesystem::create_directories(folder_.path("model"));
    for (size_t number = 1; number <= kShards; ++number) {
      const std::string header =
          fmt::format(R"({{"t{}":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}})", number);
      const std::string& content =
          contents_.emplace_back(static_cast<char>(header.size()) + std::string(7, '\0') + header + "x");
      const std::string name = fmt::format("model-{}-of-{}.safetensors", number, kShards);
      std::filesystem::create_symlink(mounts_.emplace_back(std::as_bytes(std::span(content)), false).path(),
                                      folder_.path("model/" + name));
      weight_map_ += fmt::format(R"({}"t{}":"{}")", number > 1 ? "," : "", number, name);
    }
  }

  void write_index() const {
    std::ofstream(folder_.path("model/model.safetensors.index.json"))
        << R"({"weight_map":{)" << weight_map_ << "}}";
  }

  MountFolder folder_;
  std::deque<std::string> contents_;
  std::deque<FaultyFuse> mounts_;
  std::string weight_map_;
};

TEST_F(Headers, AreEachReadOnce) {
  for (size_t opened = 1; opened <= 2; ++opened) {
    EXPECT_EQ(must(Checkpoint::open(folder_.path("model"))).tensors().size(), kShards);
    for (FaultyFuse& mount : mounts_) EXPECT_EQ(mount->reads, opened);
    write_index();
  }
}

TEST_F(Headers, AreReadWhileAnotherStalls) {
  write_index();
  mounts_.front()->stalls = true;
  auto opening = std::async(std::launch::async, [&] { return Checkpoint::open(folder_.path("model")); });
  for (int tries = 0; tries < 10'000 && mounts_.back()->reads == 0; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_GT(mounts_.back()->reads, 0U);
  mounts_.front()->stalls = false;
  EXPECT_EQ(must(opening.get()).tensors().size(), kShards);
}

}  // namespace
}  // namespace weightlift::testing
