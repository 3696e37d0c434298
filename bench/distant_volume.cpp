// Imitates a network volume for the benchmarks. It shows a folder through FUSE, answers each request after a
// delay, and has so many requests in flight that only the delay limits a deep reader.
//
// Usage: weightlift-distant-volume FOLDER MOUNT_POINT MILLISECONDS. It runs until it is unmounted.

#define FUSE_USE_VERSION 312
#include <fcntl.h>
#include <fuse.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <string>
#include <thread>

namespace {

struct Volume {
  std::string folder;
  std::chrono::milliseconds delay;
};

const Volume& volume() { return *static_cast<const Volume*>(fuse_get_context()->private_data); }

void wait_for_server() { std::this_thread::sleep_for(volume().delay); }

std::string in_folder(const char* path) { return volume().folder + path; }

// FUSE takes a failure as a negative errno.
int reply(ssize_t result) { return result < 0 ? -errno : static_cast<int>(result); }

fuse_operations operations() {
  fuse_operations table{};
  table.init = [](fuse_conn_info* connection, fuse_config* config) {
    connection->max_background = 128;  // The kernel's default is 12.
    connection->congestion_threshold = 96;
    config->entry_timeout = config->attr_timeout = 3600;
    return fuse_get_context()->private_data;
  };
  table.getattr = [](const char* path, struct stat* status, fuse_file_info*) {
    wait_for_server();
    return reply(stat(in_folder(path).c_str(), status));
  };
  table.readdir = [](const char* path, void* names, fuse_fill_dir_t add, off_t, fuse_file_info*,
                     fuse_readdir_flags) {
    wait_for_server();
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(in_folder(path), error)) {
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): libfuse 3.14 has no name for no flags.
      add(names, entry.path().filename().c_str(), nullptr, 0, {});
    }
    return -error.value();
  };
  table.open = [](const char* path, fuse_file_info* file) {
    wait_for_server();
    const int descriptor = reply(open(in_folder(path).c_str(), O_RDONLY | O_CLOEXEC));
    if (descriptor < 0) return descriptor;
    file->fh = static_cast<uint64_t>(descriptor);
    return 0;
  };
  table.read = [](const char*, char* data, size_t size, off_t offset, fuse_file_info* file) {
    wait_for_server();
    return reply(pread(static_cast<int>(file->fh), data, size, offset));
  };
  table.release = [](const char*, fuse_file_info* file) { return reply(close(static_cast<int>(file->fh))); };
  return table;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "Usage: weightlift-distant-volume FOLDER MOUNT_POINT MILLISECONDS\n";
    return 2;
  }
  Volume served{std::filesystem::canonical(argv[1]), std::chrono::milliseconds(std::stoul(argv[3]))};
  std::string foreground = "-f";
  std::string options = "-oro,max_threads=200,max_idle_threads=200";
  std::array arguments{argv[0], argv[2], foreground.data(), options.data()};
  const fuse_operations table = operations();
  return fuse_main(arguments.size(), arguments.data(), &table, &served);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
