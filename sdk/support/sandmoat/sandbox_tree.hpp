#pragma once

#include <array>
#include <string_view>
#include <utility>

/// What the file tree of a sandbox has on every runtime.
namespace sandmoat {

/// The folders that `disk` bounds together.
inline constexpr std::array writable_folders{"/workspace", "/home/agent", "/tmp", "/var/tmp", "/run"};

/// A sandbox's /run starts with these folders. Debian's PostgreSQL expects its own to be there.
inline constexpr std::array run_folders{"lock", "postgresql"};

/// A login shell reads /etc/profile, which resets PATH in most images, and then this script. Its name puts it before
/// the image's own scripts, so that what those add to PATH is kept.
inline constexpr const char* login_script_path = "/etc/profile.d/00-sandmoat.sh";
inline constexpr std::string_view login_script = "export PATH=\"${SANDMOAT_PATH:-$PATH}\"\n";
/// Where a Pod has that script among sandmoat's files.
inline constexpr const char* login_script_name = "profile.sh";

/// The files that a sandbox on one machine has in /etc, whatever the machine or image has there, each with its text.
inline constexpr std::array<std::pair<const char*, std::string_view>, 5> own_etc_files{{
    {"/etc/passwd",
     "root:x:0:0:root:/root:/bin/sh\nagent:x:1000:1000:agent:/home/agent:/bin/sh\n"
     "nobody:x:65534:65534:nobody:/:/usr/sbin/nologin\n"},
    {"/etc/group", "root:x:0:\nagent:x:1000:\nnogroup:x:65534:\n"},
    {"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"},
    {"/etc/resolv.conf", "nameserver 127.0.0.53\n"},
    {login_script_path, login_script},
}};

}  // namespace sandmoat
