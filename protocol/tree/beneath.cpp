#include "protocol/tree/beneath.hpp"

#include <sys/stat.h>

#include "protocol/tree/entry.hpp"

namespace sandmoat::tree {
namespace {

Fd descend(int root, const std::vector<std::string>& names, bool create) {
  constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  Fd folder(checked(::openat(root, ".", flags), "cannot open the folder"));
  std::string walked;
  for (const auto& name : names) {
    walked = join(walked, name);
    if (create && ::mkdirat(folder.get(), name.c_str(), 0755) < 0 && errno != EEXIST) checked(-1, walked);
    Fd next(::openat(folder.get(), name.c_str(), flags));
    if (!next && (errno == ENOTDIR || errno == ELOOP)) {
      throw Error(code::conflict, "'" + walked + "' is not a folder, and links are not followed");
    }
    checked(next.get(), walked);
    folder = std::move(next);
  }
  return folder;
}

}  // namespace

Place locate(int root, const std::string& path, bool create) {
  std::vector<std::string> names = split(path);
  std::string last = ".";
  if (!names.empty()) {
    last = std::move(names.back());
    names.pop_back();
  }
  return {.folder = descend(root, names, create), .name = std::move(last)};
}

Fd open_folder(int root, const std::string& path, bool create) { return descend(root, split(path), create); }

}  // namespace sandmoat::tree
