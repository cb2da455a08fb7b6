#include "stage.hpp"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>

#include <sandmoat/bubblewrap.hpp>
#include <sandmoat/guest_commands.hpp>
#include <sandmoat/runtime.hpp>

#include "../text.hpp"
#include "etc_files.hpp"
#include "image.hpp"
#include "layer.hpp"
#include "mounts.hpp"
#include "open_parts.hpp"

// The holder puts the container's root together itself, and bubblewrap takes it whole. That is several times faster
// than a bubblewrap option for each mount, and the kernel locks the flags of mounts that a user namespace inherits.
namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

constexpr const char* sidecar_root = "/sys/sidecar";
constexpr const char* empty_file = "/sys/empty-file";
constexpr const char* empty_folder = "/sys/empty-folder";
constexpr const char* cgroup_folder = "/sys/fs/cgroup";

// The parts of /sys from which programs learn about processors and memory pages.
constexpr std::array shared_sys{"/sys/devices/system/cpu", "/sys/devices/system/node",
                                "/sys/kernel/mm/transparent_hugepage"};

constexpr std::array devices{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"};
constexpr std::array<std::pair<const char*, const char*>, 7> standard_links{{{"/dev/fd", "/proc/self/fd"},
                                                                             {"/dev/stdin", "fd/0"},
                                                                             {"/dev/stdout", "fd/1"},
                                                                             {"/dev/stderr", "fd/2"},
                                                                             {"/dev/ptmx", "pts/ptmx"},
                                                                             {"/var/run", "../run"},
                                                                             {"/var/lock", "../run/lock"}}};

// Gives the container a top-level folder that lies on the stage, and so outside the volume.
void add_staged_folder(const std::string& path) {
  const std::string source = stage_folder + path;
  fs::create_directory(source);
  fs::create_directory(inside(path));
  bind_mount(source, inside(path));
}

// A hard link cannot cross mounts, so the container's root is itself a folder of the volume, and the writable folders
// are plain folders in it. The root belongs to the holder, which keeps the agent from changing it. Under `shared-uid`
// it would not, so there the root is read-only and each writable folder is a mount. Returns the mounts to leave
// writable.
std::vector<std::string> add_writable_folders(const Plan& plan) {
  std::vector<std::string> mounts;
  if (plan.own_ids) mounts.emplace_back(container_root);
  for (const char* folder : {"/home", "/var"}) fs::create_directory(inside(folder));
  for (const char* folder : writable_folders) {
    make_agents_folder(inside(folder));
    if (plan.own_ids) continue;
    bind_mount(inside(folder), inside(folder));
    mounts.push_back(inside(folder));
  }
  for (const char* name : run_folders) make_agents_folder(inside("/run/") + name);
  return mounts;
}

void add_system_folders() {
  for (const char* folder : {"/usr", "/bin", "/sbin", "/lib", "/lib64"}) {
    const fs::file_status status = fs::symlink_status(folder);
    if (fs::is_symlink(status)) {
      fs::copy_symlink(folder, inside(folder));
    } else if (fs::is_directory(status)) {
      fs::create_directory(inside(folder));
      bind_mount(folder, inside(folder));
    }
  }
}

void add_etc(const Plan& plan, const Fd& machines) {
  const std::string hosts = "127.0.0.1 localhost\n::1 localhost\n" + plan.address + " " + plan.name + "\n";
  if (!machines) {
    add_staged_folder("/etc");
    make_own_etc(container_root);
    make_file(inside(hosts_file), hosts);
    return;
  }
  fs::create_directory(inside("/etc"));
  attach(machines, inside("/etc"));
  const std::string own_hosts = std::string(stage_folder) + "/hosts";
  make_file(own_hosts, hosts);
  bind_mount(own_hosts, inside(hosts_file));
  for (const std::string& folder : plan.etc_folders) bind_mount(folder, inside(folder));
}

std::string cgroup_path(const std::string& name) { return cgroup_folder + (name.empty() ? "" : "/" + name); }

// The first name of a cgroup. Controllers that share a hierarchy, as cpu and cpuacct often do, share a cgroup.
const std::string& first_name_of(const Files& cgroups, const std::string& path) {
  return std::ranges::find(cgroups, path, &Files::value_type::second)->first;
}

// bubblewrap's cgroup namespace makes each of the run's cgroups look like the root of its hierarchy.
void add_sys(const Plan& plan, const Mounts& parts) {
  add_staged_folder("/sys");
  for (const auto& [path, mount] : parts) {
    fs::create_directories(inside(path));
    attach(mount, inside(path));
  }
  for (const auto& [name, path] : plan.shown_cgroups) {
    const std::string& first = first_name_of(plan.shown_cgroups, path);
    if (name != first) fs::create_symlink(first, inside(cgroup_path(name)));
  }
  for (const auto& [name, path] : plan.covered_cgroups) bind_mount(empty_folder, inside(cgroup_path(name)));
}

// For the programs that no variable can point at a bundle, such as those on GnuTLS.
void replace_system_bundle() {
  const std::string path = inside("/etc/ssl/certs/ca-certificates.crt");
  if (has_no_link(path) && fs::is_regular_file(path)) bind_mount(inside(files_folder) + "/" + ca_bundle, path);
}

void add_files(const Mounts& files) {
  add_staged_folder(files_folder);
  const std::string folder = inside(files_folder) + "/";
  for (const auto& [name, mount] : files) {
    struct stat status{};
    checked(::fstat(mount.get(), &status), name);
    make_mount_point(folder + name, S_ISDIR(status.st_mode));
    attach(mount, folder + name);
  }
  fs::create_directory(folder + "bin");
  for (const char* name : guest_commands) fs::create_symlink("../guest", folder + "bin/" + name);
}

void add_mount_points() {
  add_staged_folder("/dev");
  for (const char* folder : {"/proc", "/dev/pts", "/dev/shm"}) fs::create_directory(inside(folder));
  for (const char* device : devices) make_file(inside(device));
  for (const auto& [link, target] : standard_links) fs::create_symlink(target, inside(link));
}

// All sandboxes draw on one stock of terminals, so each gets only a share.
void add_devices() {
  for (const char* device : devices) bind_mount(device, inside(device));
  mount_new("devpts", inside("/dev/pts"), MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620,max=64");
}

void add_shared_memory(const Plan& plan) {
  if (plan.volume != VolumeKind::memory) {
    mount_new("tmpfs", inside("/dev/shm"), MS_NODEV, "mode=1777,size=" + std::to_string(plan.shared_memory));
    return;
  }
  const std::string shared_memory = std::string(volume_folder) + "/shm";
  make_agents_folder(shared_memory);
  bind_mount(shared_memory, inside("/dev/shm"));
}

// The limits come on top of what the holder has put in the volume.
void limit_volume(const Plan& plan) {
  struct statvfs used{};
  checked(::statvfs(volume_folder, &used), volume_folder);
  const auto bytes = plan.disk + static_cast<std::int64_t>((used.f_blocks - used.f_bfree) * used.f_frsize);
  const auto inodes = plan.inodes + static_cast<std::int64_t>(used.f_files - used.f_ffree);
  mount_new("tmpfs", volume_folder, MS_REMOUNT | MS_NODEV,
            "size=" + std::to_string(bytes) + ",nr_inodes=" + std::to_string(inodes));
}

std::vector<std::string> followed_by(std::vector<std::string> options, const std::vector<std::string>& command) {
  options.emplace_back("--");
  options.insert(options.end(), command.begin(), command.end());
  return options;
}

// What both containers have in common. They share the holder's network namespace, and nothing else.
std::vector<std::string> confined(const Plan& plan, int uid, const std::string& tree,
                                  const std::vector<Fd>& seccomp_filters) {
  std::vector<std::string> command{plan.bubblewrap};
  const auto add = [&](const std::vector<std::string>& words) {
    command.insert(command.end(), words.begin(), words.end());
  };
  if (plan.builds_image && uid == agent_uid) {
    add({"--cap-add", "ALL"});  // They hold only in the namespace that builder.hpp describes.
  } else {
    add(launch::bubblewrap_user_options(uid));
  }
  std::vector<int> filters(seccomp_filters.size());
  std::ranges::transform(seccomp_filters, filters.begin(), &Fd::get);
  add(launch::bubblewrap_process_options(plan.name, filters));
  add({"--dev-bind", tree, "/"});
  return command;
}

}  // namespace

Sources open_sources(const Plan& plan) {
  Sources sources;
  for (const auto& [name, path] : plan.files) sources.files.emplace_back(name, copy_mounts(path));
  sources.files.emplace_back("guest", copy_mounts(launch::guest_program));
  for (const char* path : shared_sys) {
    if (::access(path, F_OK) == 0) sources.sys.emplace_back(path, copy_mounts(path));
  }
  for (const auto& [name, path] : plan.shown_cgroups) {
    if (name == first_name_of(plan.shown_cgroups, path)) sources.sys.emplace_back(cgroup_path(name), copy_mounts(path));
  }
  for (const auto& [name, path] : plan.covered_cgroups) sources.sys.emplace_back(cgroup_path(name), copy_mounts(path));
  if (plan.volume == VolumeKind::ext4) sources.volume = receive_with_fd(control_fd).fd;
  if (plan.volume == VolumeKind::folder) sources.volume = copy_mounts(plan.volume_folder);
  if (!plan.layer.empty()) sources.layer = copy_mounts(plan.layer);
  if (plan.image.empty()) {
    sources.etc = copy_mounts(plan.etc);
  } else {
    sources.image = copy_mounts(plan.image);
    sources.open_parts = contents(plan.open_parts);
  }
  return sources;
}

bool build_stage(const Plan& plan, const Sources& sources) {
  mount_new("proc", "/proc", MS_NODEV | MS_NOEXEC, "");
  mount_new("tmpfs", stage_folder, MS_NODEV, "size=1m,mode=755");
  make_file(empty_file);
  fs::create_directory(empty_folder);
  fs::create_directory(volume_folder);
  if (plan.volume == VolumeKind::memory) {
    mount_new("tmpfs", volume_folder, MS_NODEV, "mode=711");
  } else {
    attach(sources.volume, volume_folder);
  }
  fs::create_directory(container_root);
  bind_mount(container_root, container_root);

  std::vector<std::string> writable = add_writable_folders(plan);
  const bool has_layer = sources.layer && add_layer(plan, sources.layer);
  if (has_layer) writable.push_back(inside(home_folder));
  add_mount_points();
  add_files(sources.files);
  add_sys(plan, sources.sys);
  add_etc(plan, sources.etc);
  std::vector<std::string> open_parts;
  if (sources.image) {
    add_image(sources.image);
    open_parts = add_open_parts(sources.open_parts);
  } else {
    add_system_folders();
  }
  replace_system_bundle();
  for (const std::string& mount : open_parts) writable.push_back(mount);
  add_folders(sources.folders, open_parts);
  restrict_mounts(container_root);

  for (const std::string& mount : writable) {
    if (!is_covered(mount, sources.folders)) allow_writes(mount);
  }
  add_devices();
  add_shared_memory(plan);
  if (plan.volume == VolumeKind::memory) limit_volume(plan);
  return has_layer;
}

std::vector<Fd> build_sidecar_stage() {
  const std::string folder = sidecar_root;
  fs::create_directory(folder);
  std::vector<Fd> files;
  for (const char* name : launch::sidecar_files) {
    const std::string path = folder + "/" + name;
    files.emplace_back(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400), path));
    // Under `shared-uid` there is only one user to belong to.
    if (::fchown(files.back().get(), sidecar_uid, sidecar_uid) < 0 && errno != EINVAL) checked(-1, path);
  }
  make_file(folder + launch::sidecar_guest);
  bind_mount(folder, folder);
  bind_mount(inside(launch::agent_guest), folder + launch::sidecar_guest);
  restrict_mounts(folder);
  return files;
}

std::vector<std::string> agent_command(const Plan& plan, const std::vector<Fd>& seccomp_filters) {
  std::vector<std::string> command = confined(plan, agent_uid, container_root, seccomp_filters);
  command.insert(command.end(), {"--proc", "/proc"});
  // Hide the kernel's command line and the names of the caller's keys, which no namespace isolates.
  for (const char* file : {"/proc/cmdline", "/proc/keys"}) {
    if (fs::exists(file)) command.insert(command.end(), {"--ro-bind", empty_file, file});
  }
  return followed_by(std::move(command), launch::agent_command(host_socket_fd));
}

std::vector<std::string> sidecar_command(const Plan& plan, const std::vector<Fd>& seccomp_filters, int release) {
  return followed_by(confined(plan, sidecar_uid, sidecar_root, seccomp_filters),
                     launch::sidecar_command(plan.name, sidecar_host_socket_fd, release));
}

}  // namespace sandmoat::local
