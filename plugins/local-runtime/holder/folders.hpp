#pragma once

#include <map>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

#include "plan.hpp"

/// Showing the machine's folders in a sandbox, as `Plan::folders` asks.
///
/// Each is shown through an overlay. A read-only bind mount would not do, since a Unix socket under one can still be
/// connected to, and a FIFO written. An overlay has inodes of its own, on which nothing of the machine listens.
namespace sandmoat::local {

/// Detached mounts, by their paths in the container.
using Folders = std::map<std::string, Fd>;

/// Checks the plan's folders, and adds a copy of each that `copies` lacks, if this process may copy mounts.
/// Root calls this before it makes the holder, in whose user namespace it could not enter another user's home folder.
void copy_folders(const Plan& plan, Folders& copies);

/// An overlay of each of the plan's folders. The holder calls this once its ids are mapped, but while it still has the
/// caller's uid. So a folder may itself be private, while what it holds is judged by the agent's uid.
Folders overlay_folders(const Plan& plan, Folders copies);

/// Attaches the overlays to the container's root. `open_parts` are the image's writable mounts.
void add_folders(const Folders& overlays, const std::vector<std::string>& open_parts);

/// Whether one of the overlays hides what the holder had at `path`.
bool is_covered(const std::string& path, const Folders& overlays);

}  // namespace sandmoat::local
