#include "protocol/tree/entry.hpp"

#include <sandmoat/error.hpp>

namespace sandmoat::tree {

std::vector<std::string> split(std::string_view path) {
  if (path.size() > max_path) {
    throw Error(code::too_large, "a path is longer than " + std::to_string(max_path) + " bytes");
  }
  if (path.find('\0') != std::string_view::npos) throw Error(code::invalid, "a path holds a NUL byte");
  const std::string quoted = "the path '" + std::string(path) + "' ";
  if (path.starts_with('/')) throw Error(code::invalid, quoted + "must not start with a slash");
  std::vector<std::string> names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    if (name == "..") throw Error(code::invalid, quoted + "must not hold '..'");
    if (!name.empty() && name != ".") names.emplace_back(name);
  }
  if (names.size() > max_depth) {
    throw Error(code::too_large, quoted + "is more than " + std::to_string(max_depth) + " folders deep");
  }
  return names;
}

std::string normalize(std::string_view path) {
  std::string joined;
  for (const auto& name : split(path)) joined = join(joined, name);
  return joined;
}

std::string sandbox_path(std::string_view path) {
  if (!path.starts_with('/')) return normalize(path);
  const std::string from_root = normalize(path.substr(std::min(path.find_first_not_of('/'), path.size())));
  return within(from_root, "workspace") ? beneath(from_root, "workspace") : "/" + from_root;
}

}  // namespace sandmoat::tree
