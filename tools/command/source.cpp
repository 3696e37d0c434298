#include "source.h"

#include <cerrno>

#include <fmt/format.h>

#include "common/index_name.h"
#include "text.h"

namespace weightlift::command {

Result<Source> open_source(const std::string& name, Cache cache) {
  if (name == "fd:///1" || name == "fd:///2") {  // Adopting one would close it before the error is printed.
    return Error(ErrorCode::InvalidArgument,
                 fmt::format("'{}' is this command's own output: pass another descriptor", name));
  }
  const bool descriptor = is_descriptor(name);
  const Result<File> file =
      descriptor ? File::adopt_uri(name, {.may_set_direct = cache == Cache::Auto || cache == Cache::Direct})
                 : File::open(name);
  if (!file) return file.error();

  Source source{*file, {}};
  if ((descriptor ? fstat(std::stoi(name.substr(name.rfind('/') + 1)), &source.status)
                  : stat(name.c_str(), &source.status)) != 0) {
    return Error(ErrorCode::Io,
                 fmt::format("'{}' went away as it was opened ({}): try again", name, errno_text(errno)));
  }
  return source;
}

bool names_many_files(const std::string& name) {
  if (is_descriptor(name)) return false;
  struct stat status{};
  return detail::is_index_name(name) || (stat(name.c_str(), &status) == 0 && S_ISDIR(status.st_mode));
}

}  // namespace weightlift::command
