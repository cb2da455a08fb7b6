#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::local {

/// What the hosts on one state folder know of each other's sandboxes.
///
/// When a server dies, the cgroups of its sandboxes remain. So each sandbox has a file that lists its cgroups, and
/// is written before they are made. An address is reserved by locking one byte of a shared file, and the kernel drops
/// that lock if the server dies.
class Ledger {
 public:
  explicit Ledger(const std::string& state_dir);

  void record(const std::string& name, const std::vector<std::string>& cgroups) const;
  /// Removes the recorded cgroups, and then the record.
  void clear(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> names() const;

  /// An address in 100.64.0.0/10 that no other sandbox has. It exists only on the sandbox's own loopback device.
  std::string take_address();
  void return_address(const std::string& address);

  /// Throws unless `name` can be part of a path.
  static void require_name(const std::string& name);
  static std::string cgroup_name(const std::string& sandbox) { return "sandmoat-" + sandbox; }

 private:
  [[nodiscard]] std::string path_of(const std::string& name) const;
  [[nodiscard]] bool lock(std::uint32_t address, short type) const;

  std::string folder_;
  Fd locks_;
  std::mutex mutex_;
  std::set<std::uint32_t> addresses_;
};

}  // namespace sandmoat::local
