#include "host/config/mounts.hpp"

#include <algorithm>
#include <filesystem>

#include <sandmoat/sandbox_tree.hpp>

#include "host/input/text.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::host {
namespace {

namespace fs = std::filesystem;

constexpr std::array kernel_folders{"/proc", "/sys", "/dev"};

// An absolute path with no `.` or `..` in it, and no slash at its end.
std::string normal_form(const fs::path& path) {
  const fs::path normal = fs::absolute(path).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

// Where a path leads, as far as it exists.
std::string resolved(const std::string& path) {
  std::error_code failure;
  const fs::path real = fs::weakly_canonical(path, failure);
  return normal_form(failure ? fs::path(path) : real);
}

// A path in the sandbox may start at its home folder, with `~`, or at /workspace.
std::string absolute_in_sandbox(const std::string& path) {
  return normal_form(tree::within(path, "~") ? fs::path("/home/agent" + path.substr(1))
                                             : fs::path("/workspace") / path);
}

bool holds(const std::string& folder, const std::string& path) { return folder == "/" || tree::within(path, folder); }

// A bind mount gives a folder a second name, so the folders above `path` are also compared by their inodes.
bool holds_on_machine(const std::string& folder, const std::string& path) {
  std::error_code missing;
  for (fs::path above = path; above.has_filename(); above = above.parent_path()) {
    if (fs::equivalent(above, folder, missing)) return true;
  }
  return holds(folder, path);
}

void check_source(const Field& field, const std::string& source, const Config& config) {
  const auto refuse_overlap = [&](const std::string& kind, const std::string& hidden) {
    if (!holds_on_machine(source, hidden) && !holds_on_machine(hidden, source)) return;
    field.fail("cannot show " + printable(source) + ", since no sandbox may see " + kind + printable(hidden));
  };
  for (const char* folder : kernel_folders) refuse_overlap("", folder);
  refuse_overlap("the state folder ", resolved(config.state_dir));
  if (!config.file.empty()) refuse_overlap("the configuration ", resolved(config.file));
}

void check_destination(const Field& field, const std::string& destination, const std::vector<Mount>& others) {
  const auto refuse = [&](const std::string& cause) {
    field.fail("cannot be shown at " + printable(destination) + ", since " + cause + "; name a place with PATH:DEST");
  };
  const auto refuse_hiding = [&](const std::string& own) {
    if (holds(destination, own)) refuse("that would hide the sandbox's own " + own);
  };
  std::ranges::for_each(writable_folders, refuse_hiding);
  refuse_hiding("/etc");
  const auto refuse_entering = [&](const std::string& own) {
    if (holds(own, destination)) refuse("the sandbox has its own " + own);
  };
  std::ranges::for_each(kernel_folders, refuse_entering);
  refuse_entering(files_folder);
  for (const Mount& other : others) {
    if (holds(other.destination, destination) || holds(destination, other.destination)) {
      refuse("that overlaps the mount at " + printable(other.destination));
    }
  }
}

}  // namespace

void add_mount(const Field& field, const Config& config, std::vector<Mount>& mounts) {
  if (!config.runtime.plugin.can("mounts")) {
    field.fail("is not supported by the runtime " + config.runtime.plugin.name() +
                   "; put the files into an image, and name that in the template's `image`",
               code::unsupported);
  }
  const std::string text = field.required(field.text());
  // A folder's name may hold a colon itself.
  const std::size_t colon = ::access(field.as_path(text).c_str(), F_OK) == 0 ? std::string::npos : text.rfind(':');
  if (colon == 0 || colon == text.size() - 1) field.fail("must be PATH or PATH:DEST, not " + quote(text));
  const std::string named = normal_form(field.as_path(text.substr(0, colon)));
  const Mount mount{resolved(named), colon == std::string::npos ? named : absolute_in_sandbox(text.substr(colon + 1))};
  if (std::ranges::count(mounts, mount) > 0) return;
  check_source(field, mount.source, config);
  check_destination(field, mount.destination, mounts);
  if (mounts.size() == max_mounts) field.fail("would give a template more than 64 mounts");
  mounts.push_back(mount);
}

std::vector<std::string> read_search_path(const Field& table) {
  if (table["path"] && table["env"]["PATH"]) table["path"].fail("adds to PATH, so it cannot go with `env.PATH`");
  std::vector<std::string> folders;
  for (const Field& item : table["path"].items(64)) {
    const std::string folder = item.required(item.text(1024));
    if (!folder.starts_with('/') || folder.find(':') != std::string::npos) {
      item.fail("must be one absolute path in the sandbox, with no colon, not " + quote(folder));
    }
    folders.push_back(folder);
  }
  return folders;
}

}  // namespace sandmoat::host
