#pragma once

#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

/// The steps from which the holder puts a container's root together.
namespace sandmoat::local {

/// The stage is a small tmpfs over this folder, in the holder's namespace only. Every uid can reach it, and it hides
/// nothing that bubblewrap needs, wherever that is installed.
inline constexpr const char* stage_folder = "/sys";
/// The file system that holds all that the sandbox may write.
inline constexpr const char* volume_folder = "/sys/volume";
inline constexpr const char* container_root = "/sys/volume/root";

/// Where the holder has what the agent's container will have at `path`.
inline std::string inside(const std::string& path) { return container_root + path; }

void mount_new(const char* type, const std::string& path, unsigned long flags, const std::string& options);
void make_mount_point(const std::string& path, bool is_folder);
/// Do not shorten this name to `bind`: a call with strings would then find std::bind, and silently do nothing.
void bind_mount(const std::string& source, const std::string& target);

/// A detached copy of the mounts at `path`. It can be attached later, when `path` is out of reach.
Fd copy_mounts(const std::string& path);
void attach(const Fd& mounts, const std::string& target);

/// A descriptor that only names the folder, such as a layer of an overlay.
Fd open_path(const std::string& path);
/// Mounts an overlay of the `lower` folders, topmost first, which must be attached in this namespace. Changes go to the
/// folder `upper`, beside which it makes `upper`.work. With no `upper` it is read-only, and needs two lower folders.
/// The layers are always reached as the user who calls this. Returns 0 or an errno.
[[nodiscard]] int mount_overlay(const std::string& target, const std::vector<int>& lower,
                                const std::string& upper = "");

/// Makes all mounts at and beneath `path` read-only, with no devices and no setuid.
void restrict_mounts(const std::string& path);
/// Makes the one mount at `path` writable again.
void allow_writes(const std::string& path);

void give_to_agent(const std::string& path);
void make_agents_folder(const std::string& path);

/// Whether `path` exists, and neither it nor a folder above it is a link.
bool has_no_link(const std::string& path);

}  // namespace sandmoat::local
