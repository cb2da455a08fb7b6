// Gives the caller a cgroup beneath which sandmoat may make others. It is needed wherever sandmoat cannot get one from
// systemd by itself.
#include <sys/stat.h>

#include <sandmoat/spawn.hpp>

#include "../accounts.hpp"
#include "../cgroups.hpp"
#include "../text.hpp"
#include "step.hpp"

namespace sandmoat::local::setup {
namespace {

bool may_write(uid_t uid, const std::string& path) {
  struct stat status{};
  if (uid == ::geteuid()) return ::access(path.c_str(), W_OK) == 0;
  return ::stat(path.c_str(), &status) == 0 && status.st_uid == uid;
}

void make_cgroup(const std::string& path) {
  const std::string what = "cannot make the cgroup " + path;
  if (::mkdir(path.c_str(), 0755) < 0 && errno != EEXIST) checked(-1, what);
}

void give(uid_t uid, const std::string& path) { checked(::chown(path.c_str(), uid, static_cast<gid_t>(-1)), path); }

// cgroup v1 has no delegation, so the user gets a folder of their own in the hierarchy of each controller.
void plan_v1(uid_t uid, const CgroupPaths& own, Steps& steps) {
  if (uid == 0) return;
  for (const std::string& parent : own.distinct()) {
    const std::string path = users_cgroup(parent, uid);
    if (may_write(uid, parent) || may_write(uid, path)) continue;
    steps.push_back({"give " + user_name(uid) + " the new cgroup " + path, [uid, path] {
                       make_cgroup(path);
                       give(uid, path);
                     }});
  }
}

// A v2 cgroup holds either processes or limited children, so its processes move into a leaf. The cgroup's own limits
// stay with root.
void delegate(const Caller& caller, std::string cgroup) {
  // The machine's root cgroup is given to nobody. It alone may keep its processes and have limited children.
  if (is_root_cgroup(cgroup)) {
    enable_controllers(cgroup);
    cgroup = users_cgroup(cgroup, caller.uid);
    make_cgroup(cgroup);
  }
  const std::string leaf = cgroup + std::string(host_leaf);
  make_cgroup(leaf);
  // A member may have exited since the list was read. If one is left for any other reason, the last write fails.
  for (const std::string& member : fields(contents(cgroup + "/cgroup.procs"), "\n")) {
    try_write(leaf + "/cgroup.procs", member);
  }
  must_write(leaf + "/cgroup.procs", std::to_string(caller.shell));
  enable_controllers(cgroup);
  for (const std::string& path :
       {cgroup, cgroup + "/cgroup.procs", cgroup + "/cgroup.subtree_control", leaf, leaf + "/cgroup.procs"}) {
    give(caller.uid, path);
  }
}

bool has_usable_systemd_manager(uid_t uid) {
  const std::string id = std::to_string(uid);
  const std::string cgroup = "/sys/fs/cgroup/user.slice/user-" + id + ".slice/user@" + id + ".service";
  return uid == 0 || missing_controller(cgroup + "/cgroup.controllers").empty();
}

}  // namespace

void plan_delegation(const Caller& caller, const std::string& helper_dir, Steps& steps) {
  const CgroupPaths own = cgroups_of(std::to_string(caller.shell));
  if (!own.unified) return plan_v1(caller.uid, own, steps);
  const std::string cgroup = without_host_leaf(own.memory);
  if (cgroup.empty()) return;  // No cgroup file system is mounted, which `sandmoat doctor` explains.
  const bool ready =
      (cgroup != own.memory || is_root_cgroup(cgroup)) && may_write(caller.uid, cgroup + "/cgroup.procs");
  if (ready) return;

  const std::string user = user_name(caller.uid);
  const std::string shell = "process " + std::to_string(caller.shell);
  if (!booted_with_systemd()) {
    const std::string what = is_root_cgroup(cgroup)
                                 ? "the new cgroup " + users_cgroup(cgroup, caller.uid) + ", and move " + shell
                                 : "the cgroup " + cgroup + ", and move its processes";
    steps.push_back({"give " + user + " " + what + " into its leaf " + std::string(host_leaf.substr(1)),
                     [caller, cgroup] { delegate(caller, cgroup); }});
  } else if (!has_usable_systemd_manager(caller.uid)) {
    steps.push_back({"move " + shell + " into a new systemd scope that is delegated to " + user +
                         ", who has no systemd manager that could make one",
                     [caller, helper_dir] {
                       move_to_new_scope(helper_dir + "/sandmoat-scope", caller.shell);
                       delegate(caller, cgroups_of(std::to_string(caller.shell)).memory);
                     }});
  }
}

}  // namespace sandmoat::local::setup
