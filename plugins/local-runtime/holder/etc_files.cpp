#include "etc_files.hpp"

#include <filesystem>

#include "../text.hpp"

namespace sandmoat::local {

void make_own_etc(const std::string& root) {
  std::filesystem::create_directories(std::filesystem::path(root + login_script_path).parent_path());
  for (const auto& [path, text] : own_etc_files) make_file(root + path, text);
  std::filesystem::create_symlink("../proc/self/mounts", root + "/etc/mtab");
}

}  // namespace sandmoat::local
