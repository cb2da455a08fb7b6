#pragma once

#include <cstdint>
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

  [[nodiscard]] std::vector<std::string> distinct() const;
  [[nodiscard]] CgroupPaths child(const std::string& name) const;
};

/// Where a process is, from the text of its /proc/self/cgroup and /proc/self/mountinfo.
CgroupPaths own_cgroups(std::string_view memberships, std::string_view mounts);

/// The cgroup in which this process may make others, never above its own. Throws `unsupported`, saying why not.
CgroupPaths prepare_parent();

/// The limits of one sandbox.
class Cgroup {
 public:
  /// The holder, bubblewrap and the guests are counted too, so they get this much on top of the run's limits.
  static constexpr std::int64_t memory_headroom(bool sidecar) { return sidecar ? 12 * MiB : 8 * MiB; }
  static constexpr std::int64_t pids_headroom(bool sidecar) { return sidecar ? 5 : 3; }

  Cgroup(CgroupPaths paths, bool sidecar) : paths_(std::move(paths)), sidecar_(sidecar) {}
  void create(const Resources& resources) const;
  void resize(const Resources& from, const Resources& to) const;
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] const CgroupPaths& paths() const { return paths_; }

 private:
  void limit_cpu(std::int64_t millis) const;
  void limit_memory(std::int64_t bytes, bool raising) const;

  CgroupPaths paths_;
  bool sidecar_;
};

/// Removes a cgroup whose processes have been killed, waiting a little for the last of them to leave.
void remove_cgroup(const std::string& path);

}  // namespace sandmoat::local
