#include "layer.hpp"

#include <sys/xattr.h>

#include <filesystem>

#include "mounts.hpp"

namespace sandmoat::local {

bool add_layer(const Plan& plan, const Fd& layer) {
  const std::string layer_root = std::string(stage_folder) + "/layer";
  const std::string tree = layer_root + "/home";
  std::filesystem::create_directory(layer_root);
  attach(layer, layer_root);
  if (plan.fills_layer) {
    make_agents_folder(tree);
    bind_mount(tree, inside(home_folder));
    return true;
  }
  const std::string changes = std::string(volume_folder) + "/home";
  make_agents_folder(changes);
  // The kernel would mount the overlay without such attributes, but a folder could then not be replaced in it.
  constexpr const char* probe = "user.sandmoat";
  if (::setxattr(changes.c_str(), probe, "", 0, 0) < 0 || ::removexattr(changes.c_str(), probe) < 0) return false;
  return mount_overlay(inside(home_folder), {open_path(tree).get()}, changes) == 0;
}

}  // namespace sandmoat::local
