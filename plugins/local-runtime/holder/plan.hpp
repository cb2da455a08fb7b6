#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

/// What the plugin and sandmoat-holder agree on.
namespace sandmoat::local {

inline constexpr int agent_uid = 1000;
inline constexpr int sidecar_uid = 1001;
inline constexpr int holder_uid = 1002;
inline constexpr int id_count = 3;  ///< The agent, the identity sidecar and the holder.

inline constexpr std::uint16_t gateway_port = 15001;
inline constexpr std::uint16_t broker_port = 15002;

/// The sidecar's private files. The host fills them, so that no secret is in any process's arguments.
inline constexpr std::array sidecar_files{"token", "bootstrap", "ca.pem"};

/// The holder sends descriptors here, each with its name: "holder", a pidfd of itself; "gateway" and "broker", the
/// listeners; "deadline", a timer for the host to set; and the sidecar's files. Then it sends "staged", and waits for a
/// message before it starts a container. It exits when this socket closes.
inline constexpr int control_fd = 3;
/// Passed on to the guest, which gets its connections through it.
inline constexpr int host_socket_fd = 4;
inline constexpr int sidecar_host_socket_fd = 5;

/// The holder's exit status when the kernel would not give it namespaces or mounts.
inline constexpr int no_namespaces = 3;

inline constexpr std::string_view separator = "\x1f";

/// The holder's arguments: these members in order, as text, then the cgroups.
struct Plan {
  std::string name;
  std::string address;
  std::string helper_dir;
  std::string image;  ///< A root folder. Empty for the host's system folders.
  std::string files;  ///< Each name and then its path, with `separator` after both.
  std::string bubblewrap;
  std::string disk;
  std::string inodes;
  std::string first_uid;  ///< Both empty to share the caller's ids.
  std::string first_gid;
  std::string newuidmap;  ///< Both empty to write the maps directly.
  std::string newgidmap;
  std::string memory_rlimit;  ///< Both set only when there is no cgroup.
  std::string process_rlimit;
  std::string cgroup_version;
  std::string sidecar;  ///< Empty for none, "beside" the agent's container, or "before" it until it is attested.
  std::vector<std::string> cgroups;

  std::vector<std::string*> members() {
    return {&name,          &address,        &helper_dir,     &image,     &files,     &bubblewrap,
            &disk,          &inodes,         &first_uid,      &first_gid, &newuidmap, &newgidmap,
            &memory_rlimit, &process_rlimit, &cgroup_version, &sidecar};
  }
};

}  // namespace sandmoat::local
