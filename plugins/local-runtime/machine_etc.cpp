#include "machine_etc.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include <Poco/MD5Engine.h>

#include <sandmoat/digest.hpp>

#include "holder/etc_files.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

constexpr const char* dpkg_status = "/var/lib/dpkg/status";
constexpr std::size_t max_dpkg_status = 64 * MiB;
constexpr std::int64_t max_etc_file = 4 * MiB;

// What installed programs need even if it was edited or generated. It says nothing about the machine or its users.
constexpr std::array always_shared{"alternatives", "chromium.d",     "fonts",     "ld.so.cache", "matplotlibrc",
                                   "mime.types",   "pki/ca-trust",   "protocols", "R",           "services",
                                   "ssl/certs",    "ssl/openssl.cnf"};
constexpr std::array always_shared_prefixes{"ImageMagick-", "java-", "python3"};

// What only booting, logging in or managing the machine uses. ssh would refuse files that do not belong to root.
constexpr std::array unused_prefixes{
    "NetworkManager/", "X11/Xreset", "X11/Xsession", "apparmor", "apt/",      "cloud/",  "cron",
    "dbus-1/",         "default/",   "dhcp/",        "grub",     "init",      "kernel/", "logcheck/",
    "logrotate",       "modprobe",   "network/",     "pam.",     "polkit-1/", "ppp/",    "security/",
    "selinux/",        "ssh/",       "sudo",         "sysctl",   "systemd/",  "udev/",   "update-motd"};

bool starts_with_any(std::string_view text, const auto& prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

struct EtcSources {
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::string fingerprint;  ///< It changes whenever the copy has to.
};

EtcSources find_sources() {
  std::vector<std::string> names(always_shared.begin(), always_shared.end());
  for (const auto& entry : fs::directory_iterator("/etc")) {
    std::string name = entry.path().filename();
    if (starts_with_any(name, always_shared_prefixes)) names.push_back(std::move(name));
  }
  // A copy is not flushed to the disk, so it is trusted only until the machine restarts.
  EtcSources sources{.fingerprint = SANDMOAT_VERSION + contents("/proc/sys/kernel/random/boot_id")};
  for (const auto& [path, text] : own_etc_files) sources.fingerprint += text;
  struct stat status{};
  if (::stat(dpkg_status, &status) == 0) sources.fingerprint += version_of(status);
  for (const std::string& name : names) {
    const std::string path = "/etc/" + name;
    if (::stat(path.c_str(), &status) < 0) continue;
    (S_ISDIR(status.st_mode) ? sources.folders : sources.files).push_back(path);
    sources.fingerprint += path + (S_ISDIR(status.st_mode) ? "\n" : version_of(status));
  }
  return sources;
}

// The MD5 of each configuration file as its package has it, by path. Each is an indented line under "Conffiles:".
Labels packaged_files() {
  const std::string status = read_file(dpkg_status, max_dpkg_status).value_or("");
  constexpr std::string_view heading = "\nConffiles:\n";
  Labels sums;
  for (std::size_t at = status.find(heading); at != std::string::npos; at = status.find(heading, at)) {
    at += heading.size();
    for (std::size_t end = 0; status[at] == ' ' && (end = status.find('\n', at)) != std::string::npos; at = end + 1) {
      // A third word marks a file that its package no longer has.
      const auto words = fields(std::string_view(status).substr(at, end - at), " ");
      if (words.size() == 2 && words[0].starts_with("/etc/") && words[0].find("/..") == std::string::npos) {
        sums[words[0]] = words[1];
      }
    }
  }
  return sums;
}

bool others_may(fs::perms what, const fs::path& path) {
  std::error_code missing;
  const fs::perms granted = fs::status(path, missing).permissions();
  return !missing && (granted & what) == what;
}

// Empty unless this is a plain file that every user of the machine can read.
std::optional<std::string> read_public(const fs::path& file) {
  std::error_code not_plain;
  if (fs::file_size(file, not_plain) > max_etc_file || !others_may(fs::perms::others_read, file)) return std::nullopt;
  for (fs::path folder = file.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (!others_may(fs::perms::others_exec, folder)) return std::nullopt;
  }
  return read_file(file, max_etc_file);
}

std::string md5_hex(const std::string& bytes) {
  Poco::MD5Engine engine;
  engine.update(bytes);
  return Poco::DigestEngine::digestToHex(engine.digest());
}

void copy_etc(const EtcSources& sources, const std::string& root) {
  make_own_etc(root);
  make_file(root + hosts_file);
  fs::create_symlink("../usr/lib/os-release", root + "/etc/os-release");
  for (const std::string& folder : sources.folders) fs::create_directories(root + folder);

  const auto add = [&](const std::string& path, const std::string& text) {
    if (fs::exists(fs::symlink_status(root + path))) return;
    fs::create_directories(fs::path(root + path).parent_path());
    make_file(root + path, text, others_may(fs::perms::others_exec, path) ? 0755 : 0644);
  };
  for (const std::string& path : sources.files) {
    if (const auto text = read_public(path)) add(path, *text);
  }
  for (const auto& packaged : packaged_files()) {
    const std::string& path = packaged.first;
    const auto holds_it = [&](const std::string& folder) { return path.starts_with(folder + "/"); };
    if (starts_with_any(path.substr(std::strlen("/etc/")), unused_prefixes)) continue;
    if (std::ranges::any_of(sources.folders, holds_it)) continue;
    if (const auto text = read_public(path); text && md5_hex(*text) == packaged.second) add(path, *text);
  }

  // The umask may have closed these to the sandbox's user.
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_symlink()) continue;
    const bool executable = (entry.status().permissions() & fs::perms::owner_exec) != fs::perms::none;
    checked(::chmod(entry.path().c_str(), executable ? 0755 : 0644), entry.path().string());
  }
}

void remove_unused_copies(const std::string& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    std::error_code ignored;
    if (lock_folder(entry.path(), LOCK_EX | LOCK_NB)) fs::remove_all(entry, ignored);
  }
}

}  // namespace

std::shared_ptr<const EtcCopy> MachineEtc::current() try {
  EtcSources sources = find_sources();
  const std::string place = folder_ + "/" + sha256_hex(sources.fingerprint).substr(0, 16);
  const std::string path = place + "/etc";
  const auto is_there = [&] { return ::access(path.c_str(), F_OK) == 0; };
  const std::scoped_lock guard(mutex_);
  if (last_ && last_->path == path && is_there()) return last_;
  last_.reset();

  if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder_);
  // Hosts share this lock to take a copy, and hold it alone to make or remove one.
  Fd turn = lock_folder(folder_, LOCK_SH);
  if (!is_there()) {
    turn.reset();
    turn = lock_folder(folder_, LOCK_EX);
  }
  if (!is_there()) {
    remove_unused_copies(folder_);
    copy_etc(sources, place + ".draft");
    fs::rename(place + ".draft", place);
  }
  last_ = std::make_shared<EtcCopy>(EtcCopy{path, std::move(sources.folders), lock_folder(place, LOCK_SH)});
  return last_;
} catch (const fs::filesystem_error& error) {
  throw file_error(error.path1(), error.code().value());
}

}  // namespace sandmoat::local
