#include "stage.hpp"

#include <sys/mount.h>
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/guest_commands.hpp>
#include <sandmoat/runtime.hpp>

#include "../text.hpp"

// The holder puts the container's root together itself, and bubblewrap takes it whole. That is several times faster
// than a bubblewrap option for each mount, and the kernel locks the flags of mounts that a user namespace inherits.
namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

// The stage is mounted over this folder, in the holder's namespace only. Every uid can reach it.
constexpr const char* stage = "/tmp";
constexpr const char* root = "/tmp/root";
constexpr const char* sidecar_root = "/tmp/sidecar";
constexpr const char* image_root = "/tmp/image";
constexpr const char* empty_file = "/tmp/empty";
constexpr const char* guest_path = "/.sandmoat/guest";

// The parts of the host's /etc that installed programs need, and that say nothing about the host or its users.
constexpr std::array shared_configuration{"alternatives", "chromium.d",     "fonts",     "ld.so.cache", "matplotlibrc",
                                          "mime.types",   "pki/ca-trust",   "protocols", "R",           "services",
                                          "ssl/certs",    "ssl/openssl.cnf"};
constexpr std::array shared_prefixes{"ImageMagick-", "java-", "python3"};

constexpr int max_image_entries = 1000;  // Each is a mount.

// These volumes share one file system, so `disk` bounds them together.
constexpr std::array volumes{"/workspace", "/tmp", "/home/agent", "/dev/shm"};

std::string inside(const std::string& path) { return root + path; }

void make_file(const std::string& path, std::string_view text = {}) {
  const Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), path));
  if (const int failure = write_all(file.get(), text); failure != 0) throw file_error(path, failure);
}

void mount_new(const char* type, const std::string& path, unsigned long flags, const std::string& options) {
  const std::string what = std::string("cannot mount ") + type + " on " + path;
  checked(::mount(type, path.c_str(), type, MS_NOSUID | flags, options.c_str()), what);
}

void make_mount_point(const std::string& path, bool is_folder) {
  if (is_folder) {
    fs::create_directory(path);
  } else {
    make_file(path);
  }
}

// Do not shorten this name to `bind`: a call with strings would then find std::bind, and silently do nothing.
void bind_mount(const std::string& source, const std::string& target) {
  checked(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), source);
}

void restrict_mounts(const std::string& path, std::uint64_t attributes) {
  // The mount is private. Otherwise what the machine later mounts beneath this folder would appear here, writable.
  mount_attr change{.attr_set = attributes, .propagation = MS_PRIVATE};
  checked(::mount_setattr(AT_FDCWD, path.c_str(), AT_RECURSIVE, &change, sizeof change), "cannot restrict the mounts");
}

// Shows one of the host's files or folders at the same path, if it has it.
void share(const std::string& path) {
  std::error_code missing;
  const fs::file_status status = fs::status(path, missing);
  if (missing) return;
  const fs::path target = inside(path);
  fs::create_directories(fs::is_directory(status) ? target : target.parent_path());
  if (!fs::is_directory(status)) make_file(target);
  bind_mount(path, target);
}

void add_system_folders() {
  for (const char* folder : {"/usr", "/bin", "/sbin", "/lib", "/lib64"}) {
    if (fs::is_symlink(folder)) {
      fs::copy_symlink(folder, inside(folder));
    } else {
      share(folder);
    }
  }
}

void add_etc(const Plan& plan) {
  fs::create_directory(inside("/etc"));
  make_file(inside("/etc/passwd"),
            "agent:x:1000:1000:agent:/home/agent:/bin/sh\nnobody:x:65534:65534:nobody:/:/usr/sbin/nologin\n");
  make_file(inside("/etc/group"), "agent:x:1000:\nnogroup:x:65534:\n");
  make_file(inside("/etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n" + plan.address + " " + plan.name + "\n");
  make_file(inside("/etc/nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files\n");
  fs::create_symlink("../proc/self/mounts", inside("/etc/mtab"));
}

void add_host_configuration() {
  fs::create_symlink("../usr/lib/os-release", inside("/etc/os-release"));
  for (const char* name : shared_configuration) share(std::string("/etc/") + name);
  for (const auto& entry : fs::directory_iterator("/etc")) {
    const std::string name = entry.path().filename();
    if (std::ranges::any_of(shared_prefixes, [&](const char* prefix) { return name.starts_with(prefix); })) {
      share(entry.path());
    }
  }
}

// Shows the image wherever the stage has nothing of its own. None of its links is followed, as here they would lead
// into the host's files.
void add_image(const Fd& image) {
  fs::create_directory(image_root);
  checked(::move_mount(image.get(), "", AT_FDCWD, image_root, MOVE_MOUNT_F_EMPTY_PATH), "cannot mount the image");
  for (const std::string folder : {"/", "/etc/", "/home/"}) {
    const fs::path source = image_root + folder.substr(0, folder.size() - 1);
    if (!fs::is_directory(fs::symlink_status(source))) continue;
    if (::access(source.c_str(), R_OK | X_OK) < 0 && errno == EACCES) {
      throw Error(code::invalid, "the image's folder " + folder + " must be readable by all users");
    }
    int count = 0;
    for (const auto& entry : fs::directory_iterator(source)) {
      if (++count > max_image_entries) throw Error(code::too_large, "the image has over 1000 entries in " + folder);
      const std::string path = folder + entry.path().filename().string();
      const fs::file_status status = entry.symlink_status();
      if (path == "/sys" || path == "/run" || fs::exists(fs::symlink_status(inside(path)))) continue;
      if (fs::is_symlink(status)) fs::copy_symlink(entry, inside(path));
      if (!fs::is_directory(status) && !fs::is_regular_file(status)) continue;
      make_mount_point(inside(path), fs::is_directory(status));
      bind_mount(entry.path(), inside(path));
    }
  }
}

// For the programs that no variable can point at a bundle, such as those on GnuTLS.
void replace_system_bundle() {
  const std::string path = inside("/etc/ssl/certs/ca-certificates.crt");
  std::error_code missing;
  if (fs::canonical(path, missing) == path && fs::is_regular_file(path))
    bind_mount(inside(files_folder) + "/" + ca_bundle, path);
}

void add_files(const Mounts& files) {
  const std::string folder = inside(files_folder) + "/";
  fs::create_directory(folder);
  for (const auto& [name, mount] : files) {
    struct stat status{};
    checked(::fstat(mount.get(), &status), name);
    make_mount_point(folder + name, S_ISDIR(status.st_mode));
    checked(::move_mount(mount.get(), "", AT_FDCWD, (folder + name).c_str(), MOVE_MOUNT_F_EMPTY_PATH), name);
  }
  fs::create_directory(folder + "bin");
  for (const char* name : guest_commands) fs::create_symlink("../guest", folder + "bin/" + name);
}

// What both containers have in common. They share the holder's network namespace, and nothing else.
std::vector<std::string> confined(const Plan& plan, int uid, const std::string& tree,
                                  const std::vector<Fd>& seccomp_filters) {
  std::vector<std::string> command{plan.bubblewrap};
  const auto add = [&](std::initializer_list<std::string> words) { command.insert(command.end(), words); };
  add({"--unshare-user", "--disable-userns", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup"});
  add({"--uid", std::to_string(uid), "--gid", std::to_string(uid), "--cap-drop", "ALL", "--hostname", plan.name});
  add({"--as-pid-1", "--new-session", "--die-with-parent", "--clearenv", "--dev-bind", tree, "/", "--chdir", "/"});
  for (const Fd& filter : seccomp_filters) add({"--add-seccomp-fd", std::to_string(filter.get())});
  return command;
}

}  // namespace

Mounts open_files(const Plan& plan) {
  Mounts files;
  const auto add = [&](const std::string& name, const std::string& path) {
    files.emplace_back(name, checked(::open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), path));
  };
  for (const auto& [name, path] : plan.files) add(name, path);
  add("guest", "sandmoat-guest");
  return files;
}

Fd open_image(const Plan& plan) {
  if (plan.image.empty()) return {};
  constexpr unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE;
  return Fd(checked(::open_tree(AT_FDCWD, plan.image.c_str(), flags), plan.image));
}

void build_stage(const Plan& plan, const Mounts& files, const Fd& image) {
  constexpr std::array devices{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"};
  constexpr std::array<std::pair<const char*, const char*>, 5> device_links{{{"/dev/fd", "/proc/self/fd"},
                                                                             {"/dev/stdin", "fd/0"},
                                                                             {"/dev/stdout", "fd/1"},
                                                                             {"/dev/stderr", "fd/2"},
                                                                             {"/dev/ptmx", "pts/ptmx"}}};
  const std::string volume = std::string(stage) + "/volume";

  mount_new("proc", "/proc", MS_NODEV | MS_NOEXEC, "");
  mount_new("tmpfs", stage, MS_NODEV, "size=1m,mode=755");
  make_file(empty_file);
  fs::create_directory(volume);
  fs::create_directory(root);
  bind_mount(root, root);

  // What is read-only.
  add_etc(plan);
  add_files(files);
  for (const char* folder : {"/proc", "/dev/pts"}) fs::create_directories(inside(folder));
  for (const char* folder : volumes) fs::create_directories(inside(folder));
  for (const char* device : devices) make_file(inside(device));
  for (const auto& [link, target] : device_links) fs::create_symlink(target, inside(link));
  if (image) {
    add_image(image);
  } else {
    add_system_folders();
    add_host_configuration();
  }
  replace_system_bundle();
  restrict_mounts(root, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);

  // Devices. All sandboxes draw on one stock of terminals, so each gets only a share.
  for (const char* device : devices) bind_mount(device, inside(device));
  mount_new("devpts", inside("/dev/pts"), MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620,max=64");

  // What is writable.
  mount_new("tmpfs", volume, MS_NODEV,
            "mode=711,size=" + std::to_string(plan.disk) + ",nr_inodes=" + std::to_string(plan.inodes));
  for (const char* mount_point : volumes) {
    const std::string path = volume + "/" + fs::path(mount_point).filename().string();
    checked(::mkdir(path.c_str(), 0700), path);
    checked(::chown(path.c_str(), agent_uid, agent_uid), path);
    bind_mount(path, inside(mount_point));
  }
}

std::vector<Fd> build_sidecar_stage() {
  const std::string folder = sidecar_root;
  fs::create_directory(folder);
  std::vector<Fd> files;
  for (const char* name : sidecar_files) {
    const std::string path = folder + "/" + name;
    files.emplace_back(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400), path));
    // Under `shared-uid` there is only one user to belong to.
    if (::fchown(files.back().get(), sidecar_uid, sidecar_uid) < 0 && errno != EINVAL) checked(-1, path);
  }
  make_file(folder + "/guest");
  bind_mount(folder, folder);
  bind_mount(inside(guest_path), folder + "/guest");
  restrict_mounts(folder, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
  return files;
}

std::vector<std::string> agent_command(const Plan& plan, const std::vector<Fd>& seccomp_filters) {
  std::vector<std::string> command = confined(plan, agent_uid, root, seccomp_filters);
  command.insert(command.end(), {"--proc", "/proc"});
  // Hide the kernel's command line and the names of the caller's keys, which no namespace isolates.
  for (const char* file : {"/proc/cmdline", "/proc/keys"}) {
    if (fs::exists(file)) command.insert(command.end(), {"--ro-bind", empty_file, file});
  }
  command.insert(command.end(), {"--", guest_path, "supervise", std::to_string(host_socket_fd)});
  return command;
}

std::vector<std::string> sidecar_command(const Plan& plan, const std::vector<Fd>& seccomp_filters, int release) {
  std::vector<std::string> command = confined(plan, sidecar_uid, sidecar_root, seccomp_filters);
  command.insert(command.end(), {"--", "/guest", "sidecar", plan.name, "/", "127.0.0.1:" + std::to_string(broker_port),
                                 std::to_string(sidecar_host_socket_fd), std::to_string(release)});
  return command;
}

}  // namespace sandmoat::local
