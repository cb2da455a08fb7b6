#pragma once

#include <sys/types.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/runtime.hpp>

namespace sandmoat::local {

/// A folder for each controller. With cgroup v2 they are all the same one.
struct CgroupPaths {
  bool unified = false;
  std::string memory;
  std::string pids;
  std::string cpu;
  std::string accounting;  ///< v1's cpuacct. It only measures, so it may be empty.
  /// By controller, the v1 cgroups in which a sandbox stays with its host. Java ignores all limits unless it finds each
  /// of these mounted too.
  Files inherited;

  [[nodiscard]] std::vector<std::string> distinct() const;
  /// By the names that they usually have in /sys/fs/cgroup. The one of v2 is that folder itself, with an empty name.
  [[nodiscard]] Files by_name() const;
  /// A sandbox's cgroups beneath these. Where memory is limited, the parent that all sandboxes share lies between.
  [[nodiscard]] CgroupPaths of_sandbox(const std::string& name) const;
};

/// Where a process is, from the text of its /proc/self/cgroup and /proc/self/mountinfo.
CgroupPaths own_cgroups(std::string_view memberships, std::string_view mounts);

/// Where a process is now. `process` is its id, or "self".
CgroupPaths cgroups_of(const std::string& process);

/// A v2 cgroup holds either processes or limited children. So the host steps into this leaf, where its own children
/// start too, and the sandboxes' parent becomes the leaf's sibling.
inline constexpr std::string_view host_leaf = "/sandmoat-host";
std::string without_host_leaf(std::string cgroup);

/// The child of `parent` that `sandmoat setup` gives to a user who cannot have `parent` itself.
std::string users_cgroup(const std::string& parent, uid_t uid);

/// Whether this is the root of the machine's v2 hierarchy. The root that a container sees is not.
bool is_root_cgroup(const std::string& cgroup);

/// The first of the v2 controllers that a sandbox needs which `file` does not list. Empty if it lists them all.
std::string missing_controller(const std::string& file);
void enable_controllers(const std::string& cgroup);

bool booted_with_systemd();
/// Has systemd move a process into a new scope, whose cgroup is delegated to this process's user.
void move_to_new_scope(const std::string& scope_program, pid_t pid);

/// The cgroup in which this process may make others. That is its own if it can be, and otherwise a new scope that it
/// asks systemd for. Throws `unsupported`, saying why it has none.
CgroupPaths prepare_parent(const std::string& scope_program);

/// In `Usage::limits_reached`: a process was killed because the sandboxes together, or the machine, ran out of memory.
inline constexpr const char* machine_memory = "machine_memory";

/// Counts how often a v1 cgroup, or any above it, has run out of memory.
class ShortageCounter {
 public:
  ShortageCounter() = default;
  explicit ShortageCounter(const std::string& cgroup);
  /// Empty if the kernel does not tell.
  std::optional<std::int64_t> count();

 private:
  Fd events_;
  std::int64_t count_ = 0;
};

/// The limits of one sandbox.
class Cgroup {
 public:
  /// The holder, bubblewrap and the guests are counted too, so they get this much on top of the run's limits.
  static constexpr std::int64_t memory_headroom(bool sidecar) { return sidecar ? 12 * MiB : 8 * MiB; }
  static constexpr std::int64_t pids_headroom(bool sidecar) { return sidecar ? 5 : 3; }

  Cgroup(CgroupPaths paths, bool sidecar) : paths_(std::move(paths)), sidecar_(sidecar) {}
  /// `shared_memory` is the limit of all sandboxes together.
  void create(const Resources& resources, std::int64_t shared_memory);
  void resize(const Resources& from, const Resources& to) const;
  /// A sandbox that no run waits for gives way to the others when the processors are busy.
  void set_background(bool background) const;
  [[nodiscard]] Usage usage();
  [[nodiscard]] const CgroupPaths& paths() const { return paths_; }

 private:
  void limit_cpu(std::int64_t millis) const;
  void limit_memory(std::int64_t bytes, bool raising) const;
  std::vector<std::string> memory_limits_reached();

  CgroupPaths paths_;
  bool sidecar_;
  std::mutex counting_;
  ShortageCounter shortages_;
  ShortageCounter shortages_above_;
};

/// Removes a cgroup whose processes have been killed, waiting a little for the last of them to leave.
/// The parent that sandboxes share goes with the last of them.
void remove_cgroup(const std::string& path);

}  // namespace sandmoat::local
