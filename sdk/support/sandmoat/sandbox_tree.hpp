#pragma once

#include <array>
#include <string_view>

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

}  // namespace sandmoat
