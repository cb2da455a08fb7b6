#pragma once

#include <string>

namespace sandmoat::host {

/// Who makes a call.
struct Caller {
  std::string actor;
  std::string project;  ///< Empty for an administrator.

  [[nodiscard]] bool is_admin() const { return project.empty(); }
  [[nodiscard]] bool sees(const std::string& other) const { return is_admin() || project == other; }
};

}  // namespace sandmoat::host
