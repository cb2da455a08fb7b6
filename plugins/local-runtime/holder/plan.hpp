#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// What the plugin and sandmoat-holder agree on.
namespace sandmoat::local {

inline constexpr int agent_uid = 1000;
inline constexpr int holder_uid = 1002;
inline constexpr int id_count = 3;  ///< The agent, the identity sidecar and the holder.

/// The holder sends a pidfd of itself here, and exits when this socket closes.
inline constexpr int control_fd = 3;
/// Passed on to the guest, which gets its connections through it.
inline constexpr int door_fd = 4;

/// The holder's exit status when the kernel would not give it namespaces or mounts.
inline constexpr int no_namespaces = 3;

/// The holder's arguments: these members in order, as text, then the cgroups.
struct Plan {
  std::string name;
  std::string address;
  std::string helper_dir;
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
  std::vector<std::string> cgroups;

  std::vector<std::string*> members() {
    return {&name,      &address,   &helper_dir, &bubblewrap,    &disk,           &inodes,        &first_uid,
            &first_gid, &newuidmap, &newgidmap,  &memory_rlimit, &process_rlimit, &cgroup_version};
  }
};

}  // namespace sandmoat::local
