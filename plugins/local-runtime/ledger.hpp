#pragma once

#include <string>
#include <vector>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::local {

/// What the hosts on one state folder know of each other's sandboxes.
///
/// When a server dies, the cgroups of its sandboxes remain. So each sandbox has a file that lists its cgroups, and
/// is written before they are made.
class Ledger {
 public:
  explicit Ledger(const std::string& state_dir);

  void record(const std::string& name, const std::vector<std::string>& cgroups) const;
  /// Removes the recorded cgroups, and then the record.
  void clear(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> names() const;

  /// Throws unless `name` can be part of a path.
  static void require_name(const std::string& name);
  static std::string cgroup_name(const std::string& sandbox) { return "sandmoat-" + sandbox; }

 private:
  [[nodiscard]] std::string path_of(const std::string& name) const;

  std::string folder_;
};

}  // namespace sandmoat::local
