#include "ledger.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "cgroups.hpp"
#include "text.hpp"

namespace sandmoat::local {

Ledger::Ledger(const std::string& state_dir) : folder_(state_dir + "/sandboxes") {
  if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder_);
}

void Ledger::require_name(const std::string& name) {
  if (name.empty() || name.find_first_of("/.") != std::string::npos) {
    throw Error(code::invalid, "'" + name + "' is not the name of a sandbox");
  }
}

std::string Ledger::path_of(const std::string& name) const {
  require_name(name);
  return folder_ + "/" + name;
}

void Ledger::record(const std::string& name, const std::vector<std::string>& cgroups) const {
  const std::string path = path_of(name);
  std::string text;
  for (const auto& cgroup : cgroups) text += cgroup + "\n";
  make_file(path, text, 0600);
}

void Ledger::clear(const std::string& name) const {
  const std::string path = path_of(name);
  for (const auto& cgroup : fields(contents(path), "\n")) {
    if (cgroup.ends_with("/" + cgroup_name(name))) remove_cgroup(cgroup);
  }
  if (::unlink(path.c_str()) < 0 && errno != ENOENT) checked(-1, path);
}

std::vector<std::string> Ledger::names() const {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (std::string name = entry.path().filename(); name.find('.') == std::string::npos) {
      found.push_back(std::move(name));
    }
  }
  return found;
}

}  // namespace sandmoat::local
