#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <sandmoat/launch_protocol.hpp>
#include <sandmoat/sandbox_tree.hpp>
#include <sandmoat/types.hpp>

/// What the plugin and sandmoat-holder agree on.
namespace sandmoat::local {

using launch::agent_uid;
using launch::sidecar_uid;
inline constexpr int holder_uid = 1002;
inline constexpr int id_count = 3;  ///< The agent, the identity sidecar and the holder.

/// In the holder's namespace, the further users of a sandbox that builds an image start here.
inline constexpr int first_builder_id = 2000;

inline constexpr const char* home_folder = "/home/agent";

inline constexpr std::uint16_t redirect_port = 15003;

/// The holder sends descriptors here, each with its name: "holder", a pidfd of itself; "gateway" and "broker", the
/// listeners; "deadline", a timer for the host to set; and the sidecar's files. It sends "layer" if it has mounted
/// that. Then it sends "staged", and waits for a message before it starts a container. It sends "started" once both are
/// on their way, and exits when this socket closes.
inline constexpr int control_fd = 3;
/// Passed on to the guest, which gets its connections through it.
inline constexpr int host_socket_fd = 4;
inline constexpr int sidecar_host_socket_fd = 5;

/// The holder's exit status when the kernel would not give it namespaces or mounts.
inline constexpr int no_namespaces = 3;

/// The folders in which a sandbox has both files of its own and those of its image.
inline constexpr std::array merged_folders{"/", "/etc/", "/etc/profile.d/", "/home/", "/var/"};

/// When the identity sidecar starts, relative to the agent's container.
enum class SidecarStart : std::uint8_t {
  never,
  beside_agent,
  before_agent,  ///< The agent's container starts only once the sidecar has been attested.
};

/// Where all that a sandbox may write is kept.
enum class VolumeKind : std::uint8_t {
  memory,
  ext4,    ///< The host sends its mount to `control_fd` first of all.
  folder,  ///< `Plan::volume_folder`, which a guard measures.
};

/// The sandbox that the holder is to make. It gets this as arguments of the form NAME=VALUE.
struct Plan {
  std::string name;
  std::string address;
  std::string helper_dir;
  std::string image;                     ///< A root folder. Empty for the machine's system folders.
  std::string open_parts;                ///< The file that lists the image's open parts.
  std::string etc;                       ///< Without an image: the folder to show as /etc.
  std::vector<std::string> etc_folders;  ///< The machine's folders to mount in that.
  Files files;
  Files folders;      ///< The machine's folders to show read-only, by their paths in the container.
  std::string layer;  ///< The folder of the layer that the home folder starts with, if any.
  bool fills_layer = false;
  bool builds_image = false;
  std::string bubblewrap;
  std::int64_t disk = 0;
  std::int64_t inodes = 0;
  VolumeKind volume = VolumeKind::memory;
  std::string volume_folder;
  bool is_guard = false;           ///< The process is not to make the sandbox, but to guard `volume_folder`.
  std::int64_t shared_memory = 0;  ///< The size of /dev/shm, unless that is part of a volume in memory.
  SidecarStart sidecar = SidecarStart::never;

  bool own_ids = false;  ///< Otherwise the sandbox shares the caller's uid and gid, and the next four are unused.
  std::int64_t first_uid = 0;
  std::int64_t first_gid = 0;
  std::string newuidmap;  ///< This and `newgidmap` are empty if the holder can write the id maps itself.
  std::string newgidmap;
  std::int64_t builder_ids = 0;  ///< How many of the ids after the first `id_count` are mapped too.

  std::vector<std::string> cgroups;
  Files shown_cgroups;              ///< By their folder's name in /sys/fs/cgroup, which is empty for v2.
  Files covered_cgroups;            ///< Likewise, but mounted with an empty folder over them.
  std::int64_t cgroup_version = 0;  ///< 1 or 2. It is 0 without cgroups, and the two rlimits then apply instead.
  std::int64_t memory_rlimit = 0;
  std::int64_t process_rlimit = 0;
};

std::vector<std::string> to_arguments(const Plan& plan);
/// Throws unless `to_arguments` could have made them.
Plan plan_from_arguments(const std::vector<std::string>& arguments);

}  // namespace sandmoat::local
